#pragma once

#include <algorithm>
#include <cmath>

#include "fusesim/models/hardware/system.hpp"

// A device has one power budget. A kernel that would draw more gets a lower clock, and so does one beside a transfer.

namespace fusesim {

/// All powers are in watts above the idle draw.
struct PowerBudget {
  double available = 0;
  double draw = 0;  ///< The kernel's draw at the full clock; 0 if its time does not depend on the clock.

  /// The share of the full clock. Voltage falls with the clock, so power goes by its cube.
  double clock() const { return draw > 0 ? std::min(1.0, std::cbrt(available / draw)) : 1; }

  /// The share of `clock()` that remains while transfers draw `taken`. The power limit applies to the mean over about a
  /// millisecond, so a transfer costs by its energy, however fast it is. The formula is the cube root's tangent.
  double left_beside(double taken) const {
    constexpr double least_share = 0.25;
    const double used = std::min(available, draw);
    return draw > 0 ? std::max(least_share, 1 - std::max(0.0, used + taken - available) / (3 * used)) : 1;
  }
};

/// The budget of a kernel on `sm_share` of the SMs, whose FLOPs take `at_peak` at the peak rate. A short kernel may
/// burst above the power limit.
inline PowerBudget power_budget(const Device& device, Seconds at_peak = Seconds(unlimited), double sm_share = 1) {
  if (device.power == unlimited) return {};
  const double burst = device.power_window > Seconds{} ? std::exp(-at_peak / device.power_window) : 0;
  return {device.power * std::lerp(1.0, device.power_burst, burst) - device.idle_power,
          std::max(device.peak_power - device.idle_power, 0.0) * sm_share};
}

}  // namespace fusesim
