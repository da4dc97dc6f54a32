#pragma once

#include "fusesim/calibration/health/health.hpp"
#include "fusesim/calibration/health/yardstick.hpp"

namespace fusesim {

/// Judges the matrices of copies and of links between a node's GPUs. They name no host, so a file stands for a node.
/// A faulty node's copies are set aside if another node is sound.
void check_pairs(std::vector<MeasurementFile>& files, const Yardstick& yardstick, Health& health);

}  // namespace fusesim
