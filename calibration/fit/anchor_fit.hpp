#pragma once

#include "fusesim/calibration/fit/model_fit.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim {

/// Replaces the system's anchors for the kernels that `rows` time, and for `serial` if the rows time that too. The
/// rows' queries must be on systems without anchors.
void fit_kernel_anchors(System& system, const std::vector<Observation>& rows, engine::Worker& worker);

}  // namespace fusesim
