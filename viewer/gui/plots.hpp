#pragma once

#include "fusesim/viewer/what_if.hpp"

namespace fusesim::viewer {

/// Plots a speed-up against a knob, whose value is `present` now. The curve needs two points.
void plot_curve(const std::vector<CurvePoint>& curve, double present);

/// Maps the bytes that each rank sends to each other one.
void plot_traffic(const Run& run);

}  // namespace fusesim::viewer
