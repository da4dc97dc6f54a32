#pragma once

#include "fusesim/models/sharding/chain.hpp"
#include "fusesim/models/sharding/chain_op.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {

/// Predicts a plan's serial and fused schedules, with the fusions chosen.
Prediction predict_plan(const Query& machine, graphs::ShardedPlan plan, engine::Worker& worker);

/// Searches the whole chain by closed forms, and simulates the best few. Neither schedule of the result is slower than
/// that of `baseline`, and no result is left Partial where the baseline's is not.
Prediction fastest_plan(const Prediction& baseline, engine::Worker& worker);

}  // namespace fusesim
