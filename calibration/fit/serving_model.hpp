#pragma once

#include "fusesim/calibration/fit/shared_figures.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim {

/// What the engines' own software costs, from the times a token and to the first token of whole deployments.
Model serving_model(FusedRows whose, engine::Worker& worker);

}  // namespace fusesim
