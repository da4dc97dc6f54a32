#pragma once

#include <functional>
#include <string>
#include <vector>

#include "fusesim/models/hardware/figure.hpp"

namespace fusesim {

/// ln(predicted / measured) of each observation on a system.
using Residuals = std::function<std::vector<double>(const System&)>;

/// Moves the figures so that the residuals become small, by Levenberg-Marquardt steps on their logarithms. The loss
/// grows only linearly past 5%, so outliers pull little, and a weak pull back to the start settles what the data
/// leaves open. Figures that no observation depends on by 1% keep their value and basis; the others become `measured`.
void fit_figures(System& system, const std::vector<FreeFigure>& figures, const Residuals& residuals,
                 const std::vector<double>& weights);

/// The weight of a residual in reweighted least squares, under the loss of `fit_figures`.
double robust_weight(double residual);

}  // namespace fusesim
