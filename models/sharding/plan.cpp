#include "fusesim/models/sharding/plan.hpp"

#include "fusesim/base/error.hpp"

namespace fusesim {

using namespace sharding;

namespace {

using Kind = Node::Kind;

/// PyTorch's views move no data, and raise where they would have to.
void require_viewable(const ShardedPlan& plan) {
  const Node& node = plan.next();
  for (const int dimension :
       node.kind == Kind::view && !node.is_backward ? plan.placements[node.inputs[0]] : Placements{}) {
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

bool is_fusable(const ShardedPlan& plan, size_t index) {
  const Graph& graph = *plan.graph;
  const Node& node = graph.nodes[index];
  if (node.kind != Kind::product || graph.values[node.outputs[0]].shape.size() != 2) return false;
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const Shape& shape = graph.values[node.inputs[input]].shape;
    if (elements_of(shape) == 0 || !graph.mesh.divides(shape, plan.strategies[index].inputs[input])) return false;
  }
  return true;
}

/// The last move of an operand, if that gathers the result's rows or columns.
void add_gathers(const ShardedPlan& plan, size_t product, std::vector<Fusion>& options) {
  const Node& node = plan.graph->nodes[product];
  for (const Exchange& exchange : plan.exchanges_of(product)) {
    const int side = static_cast<int>(exchange.input) - (node.has_bias ? 1 : 0);
    if (side < 0 || side > 1 || exchange.move.from != side || exchange.move.to != replicate ||
        plan.moves_of(product, exchange.input).back().text() != exchange.move.text())
      continue;
    Placements before = plan.strategies[product].inputs[exchange.input];
    before[exchange.move.dimension] = side;
    if (plan.graph->mesh.divides(plan.graph->values[node.inputs[exchange.input]].shape, before))
      options.push_back({product, exchange, {"", fusion_options("ag-gemm")}});
  }
}

/// The node and the input that alone read a value.
std::optional<std::pair<size_t, size_t>> only_use(const Graph& graph, int value) {
  std::vector<std::pair<size_t, size_t>> uses;
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    for (size_t input = 0; input < graph.nodes[node].inputs.size(); ++input) {
      if (graph.nodes[node].inputs[input] == value) uses.emplace_back(node, input);
    }
  }
  return uses.size() == 1 && std::ranges::count(graph.results(), value) == 0 ? std::optional(uses[0]) : std::nullopt;
}

/// A bias and scales are applied after a fused sum, so all its ranks must have them whole.
bool can_sum_first(const ShardedPlan& plan, size_t product, size_t dimension) {
  const Node& node = plan.graph->nodes[product];
  if (node.has_bias) return node.beta == 0 || plan.placements[node.inputs[0]][dimension] == replicate;
  const std::vector<Placements>& inputs = plan.strategies[product].inputs;
  return !node.has_scales || (inputs[2][dimension] == replicate && inputs[3][dimension] == replicate);
}

/// The first move of a product's result, if that move sums the result and nothing else reads it. An all-reduce may lie
/// behind a view.
void add_sum(const ShardedPlan& plan, size_t product, std::vector<Fusion>& options) {
  const Graph& graph = *plan.graph;
  const int value = graph.nodes[product].outputs[0];
  auto use = only_use(graph, value);
  const bool is_viewed = use && graph.nodes[use->first].kind == Kind::view && plan.moves_of(use->first, 0).empty();
  if (is_viewed) use = only_use(graph, graph.nodes[use->first].outputs[0]);
  if (!use) return;
  for (const Exchange& exchange : plan.exchanges_of(use->first)) {
    if (exchange.input != use->second || exchange.move.from != partial ||
        (is_viewed && exchange.move.to != replicate) || !can_sum_first(plan, product, exchange.move.dimension) ||
        plan.moves_of(exchange.node, exchange.input).front().text() != exchange.move.text())
      continue;
    Placements after = plan.placements[value];
    after[exchange.move.dimension] = exchange.move.to;
    if (!graph.mesh.divides(graph.values[value].shape, after)) continue;
    options.push_back({product, exchange, {"", fusion_options(exchange.move.to == replicate ? "gemm-ar" : "gemm-rs")}});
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

std::vector<Fusion> ShardedPlan::fusions() const {
  std::vector<Fusion> all;
  for (size_t node = 0; node < graph->nodes.size(); ++node) {
    std::vector<Fusion> options;
    if (!is_fusable(*this, node)) continue;
    add_gathers(*this, node, options);
    add_sum(*this, node, options);
    // A collective between two products goes to the first.
    std::erase_if(options, [&](const Fusion& option) {
      return std::ranges::any_of(all, [&](const Fusion& taken) {
        return taken.exchange.node == option.exchange.node && taken.exchange.input == option.exchange.input &&
               taken.exchange.move.text() == option.exchange.move.text();
      });
    });
    if (options.empty()) continue;
    all.push_back(std::ranges::max(options, {}, [](const Fusion& option) { return option.exchange.bytes; }));
    all.back().choice.name = fmt::format("{} with {} (node {})", all.back().exchange.name(),
                                         graph->values[graph->nodes[node].outputs[0]].name, node);
  }
  return all;
}

double sharding::dtensor_cost(const ShardedPlan& plan, const Strategy& strategy, int ranks_per_node) {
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

ShardedPlan sharding::dtensor_plan(std::shared_ptr<const Graph> graph, int ranks_per_node) {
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

ShardedPlan sharding::plan_of(std::shared_ptr<const Graph> graph, const std::vector<int>& picks) {
  ShardedPlan plan{std::move(graph)};
  if (picks.size() != plan.graph->nodes.size()) fail("the plan is not of this chain");
  for (const int pick : picks) {
    const std::vector<Strategy> all = plan.candidates();
    if (pick < 0 || pick >= std::ssize(all)) fail("the plan is not of this chain");
    plan.take(pick, all[pick]);
  }
  return plan;
}

}  // namespace fusesim
