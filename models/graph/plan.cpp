#include "fusesim/models/graph/plan.hpp"

#include "fusesim/base/error.hpp"

namespace fusesim::graphs {
namespace {

/// PyTorch's views move no data, and raise where they would have to.
void require_viewable(const ShardedPlan& plan) {
  const Node& node = plan.next();
  if (node.kind != Node::Kind::view || node.is_backward()) return;
  for (const int placement : plan.placements[node.inputs[0]]) {
    const int dimension = dimension_of(placement);
    if (dimension < 0 || node.view.from[dimension].empty()) continue;
    const int finest = node.view.from[dimension][0];
    if (std::ranges::any_of(node.view.to,
                            [&](const std::vector<int>& group) { return !group.empty() && group[0] == finest; }))
      continue;
    fail(
        "{}: its dimension {} is sharded, and would be merged into an earlier one, which PyTorch refuses; redistribute "
        "it first",
        plan.graph->values[node.inputs[0]].name, dimension);
  }
}

}  // namespace

void ShardedPlan::take(int pick, Strategy strategy) {
  placements.insert(placements.end(), next().outputs.size(), strategy.output);
  picks.push_back(pick);
  strategies.push_back(std::move(strategy));
}

std::vector<Move> ShardedPlan::moves_of(size_t node, size_t input) const {
  return moves_between(graph->mesh, placements[graph->nodes[node].inputs[input]], strategies[node].inputs[input]);
}

std::vector<Exchange> ShardedPlan::exchanges_of(size_t node) const {
  std::vector<Exchange> exchanges;
  const Mesh& mesh = graph->mesh;
  for (size_t input = 0; input < graph->nodes[node].inputs.size(); ++input) {
    const Value& value = graph->values[graph->nodes[node].inputs[input]];
    Placements now = placements[graph->nodes[node].inputs[input]];
    for (const Move& move : moves_of(node, input)) {
      const double before = elements_of(mesh.local_shape(value.shape, now, 0));
      now[move.dimension] = move.to;
      const double counted = move.kind() == "ag" ? elements_of(mesh.local_shape(value.shape, now, 0)) : before;
      if (!move.kind().empty() && mesh.sizes[move.dimension] > 1)
        exchanges.push_back({node, input, move, counted * size_of(value.dtype)});
    }
  }
  return exchanges;
}

double dtensor_cost(const ShardedPlan& plan, const Strategy& strategy, int ranks_per_node) {
  const Node& node = plan.next();
  // Python's sum is compensated, and ties are decided on its last bit.
  long double cost = 0;
  bool moves_any = false;
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const Placements& from = plan.placements[node.inputs[input]];
    cost += dtensor_cost(plan.graph->mesh, ranks_per_node, plan.graph->values[node.inputs[input]].bytes(), from,
                         strategy.inputs[input]);
    moves_any |= from != strategy.inputs[input];
  }
  return moves_any ? static_cast<double>(cost) : -1;
}

ShardedPlan dtensor_plan(std::shared_ptr<const Graph> graph, int ranks_per_node) {
  ShardedPlan plan{std::move(graph)};
  while (plan.picks.size() < plan.graph->nodes.size()) {
    require_viewable(plan);
    const std::vector<Strategy> all = plan.candidates();
    std::vector<double> costs(all.size());
    std::ranges::transform(all, costs.begin(),
                           [&](const Strategy& each) { return dtensor_cost(plan, each, ranks_per_node); });
    const auto pick = static_cast<int>(std::ranges::min_element(costs) - costs.begin());
    plan.take(pick, all[pick]);
  }
  return plan;
}

ShardedPlan plan_of(std::shared_ptr<const Graph> graph, const std::vector<int>& picks) {
  ShardedPlan plan{std::move(graph)};
  if (picks.size() != plan.graph->nodes.size()) fail("the plan is not of this chain");
  for (const int pick : picks) {
    const std::vector<Strategy> all = plan.candidates();
    if (pick < 0 || pick >= std::ssize(all)) fail("the plan is not of this chain");
    plan.take(pick, all[pick]);
  }
  return plan;
}

}  // namespace fusesim::graphs
