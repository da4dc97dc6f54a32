#pragma once

#include "fusesim/calibration/fit/shared_figures.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim {

/// The few constants that set a long training run apart from benchmarks of its kernels.
Model training_model(FusedRows whose, engine::Worker& worker);

}  // namespace fusesim
