#pragma once

#include "fusesim/models/hardware/system.hpp"

namespace fusesim {

/// Where a physical model missed a measurement, and by how much.
struct Miss {
  std::vector<double> point;
  double log_ratio = 0;  ///< ln(measured / modelled)
};

/// Fits a smooth table through the misses. Outliers hardly move it, and it falls to no correction far from any miss.
/// `smoothness` has a value for each axis: the weight of a difference between neighbours, as a number of measurements.
Correction fit_correction(std::span<const Miss> misses, std::span<const double> smoothness);

/// Fits a correction to the remaining misses, and multiplies the system's correction `key` by it. Far from the misses,
/// the old correction is unchanged.
void refine_correction(System& system, const std::string& key, std::span<const Miss> misses,
                       std::span<const double> smoothness);

}  // namespace fusesim
