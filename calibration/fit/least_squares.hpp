#pragma once

#include <functional>
#include <string>
#include <vector>

#include "fusesim/models/hardware/system.hpp"

namespace fusesim {

/// A figure that a fit may move, and the range in which its value makes physical sense.
struct FreeFigure {
  std::string key;
  double least = 0;
  double most = 0;
  double freedom = 1;  ///< How far it is expected to lie from where it starts, as the logarithm of a factor.
};

inline constexpr double nanosecond = 1e-9;
inline constexpr double millisecond = 1e-3;

/// The freedom of a figure that machines of one design share. A few rows then cannot blame it for a slower clock or
/// link.
inline constexpr double of_the_design = 0.15;
inline constexpr double anywhere = 100;

/// ln(predicted / measured) of each observation on a system.
using Residuals = std::function<std::vector<double>(const System&)>;

/// Moves the figures so that the residuals become small, by Levenberg-Marquardt steps on their logarithms. The loss
/// grows only linearly past 5%, so outliers pull little, and a weak pull back to the start settles what the data
/// leaves open. Figures that no observation depends on by 1% keep their value and basis; the others become `measured`.
void fit_figures(System& system, const std::vector<FreeFigure>& figures, const Residuals& residuals,
                 const std::vector<double>& weights);

/// The weight of a residual in reweighted least squares, for that same loss.
double robust_weight(double residual);

}  // namespace fusesim
