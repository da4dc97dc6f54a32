#pragma once

#include "fusesim/calibration/fit/model_fit.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim {

/// Replaces the system's anchors of the kernels that `rows` time, and of `serial` where they time that too. The rows'
/// queries must be on systems without anchors.
void fit_kernel_anchors(System& system, const std::vector<Observation>& rows, engine::Worker& worker);

}  // namespace fusesim
