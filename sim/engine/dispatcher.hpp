#pragma once

#include "fusesim/sim/engine/fabric.hpp"
#include "fusesim/sim/engine/plan.hpp"

namespace fusesim::engine {

/// Runs a plan. The dispatcher handles stream order, flags, SMs and copy engines, and the fabric handles everything
/// that shares bandwidth. Returns a span for each activity.
std::vector<Span> dispatch(const Plan& plan, Fabric& fabric);

}  // namespace fusesim::engine
