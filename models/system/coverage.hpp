#pragma once

#include "fusesim/models/hardware/system.hpp"

namespace fusesim {

bool crosses_nodes(const Coverage& coverage);
bool is_on_one_device(const Coverage& coverage);

/// A digest of the figures of `system` that decide the times of `coverage`.
std::string figures_behind(const System& system, const Coverage& coverage);

/// A measurement vouches for the figures that it was compared with, not for a system's name. This ties the system's new
/// measurements to its figures, and reassigns a measurement to another system if its figures have changed since.
void settle_coverage(System& system);

}  // namespace fusesim
