#pragma once

#include "fusesim/models/hardware/system.hpp"

namespace fusesim {

/// Where a physical model missed a measurement, and by how much.
struct Miss {
  std::vector<double> point;
  double log_ratio = 0;  ///< ln(measured / modelled)
};

/// A smooth table through the misses that outliers hardly move, and that falls to no correction where there are none.
/// `smoothness` has a value for each axis: how many measurements a difference between neighbours weighs as.
Correction fit_correction(std::span<const Miss> misses, std::span<const double> smoothness);

/// Fits what the system still misses, and multiplies its correction `key` by that. So away from the misses, the
/// correction that it had stands.
void refine_correction(System& system, const std::string& key, std::span<const Miss> misses,
                       std::span<const double> smoothness);

}  // namespace fusesim
