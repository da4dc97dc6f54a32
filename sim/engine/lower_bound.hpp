#pragma once

#include "fusesim/base/units.hpp"
#include "fusesim/sim/engine/plan.hpp"

namespace fusesim::engine {

/// A lower bound on the plan's simulated time: its longest chain with no contention, or the total work of its busiest
/// resource.
Seconds lower_bound(const Plan& plan);

}  // namespace fusesim::engine
