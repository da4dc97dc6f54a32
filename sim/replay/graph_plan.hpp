#pragma once

#include "fusesim/sim/replay/contention.hpp"

namespace fusesim::replay {

struct GraphPlan {
  engine::Plan plan;
  std::vector<std::pair<int32_t, int>> flows;  ///< The activities that contend, each with its piece.
};

/// A plan for the engine with the graph's dependencies. `alone` is the graph's timing without contention.
GraphPlan plan_of(const Graph& graph, const Timing& alone, const Contenders& contenders);

}  // namespace fusesim::replay
