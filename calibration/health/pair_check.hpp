#pragma once

#include "fusesim/calibration/health/health.hpp"
#include "fusesim/calibration/health/yardstick.hpp"

namespace fusesim {

/// Judges the matrices of copies and of links between a node's GPUs. They name no host, so a file stands for a node.
/// A faulty node's copies are set aside if another node is sound. Returns the share of its rate at which the
/// link of every node runs, or 1 if it is not found slow.
double check_pairs(std::vector<MeasurementFile>& files, const Yardstick& yardstick, Health& health);

}  // namespace fusesim
