#pragma once

#include "fusesim/kernels/device/backend.hpp"

namespace fusesim::kernels {

/// The yardsticks (memcpy, the BLAS's own sgemm), GEMMs on fewer cores, and transfers, signals and launches. The last
/// three are small schedules, which the executor runs as it does any other.
std::vector<Case> cpu_cases(Backend& backend, Arena& arena);

}  // namespace fusesim::kernels
