#include <cmath>

#include "fusesim/base/error.hpp"
#include "fusesim/models/graph/plan.hpp"

// The strategies of each node along one mesh dimension, as DTensor lists them.

namespace fusesim::graphs {
namespace {

using Kind = Node::Kind;

constexpr int r = replicate;
constexpr int p = partial;

/// The dimension of `narrow` that broadcasts to that of `wide`, if it is as long.
int dimension_within(const Shape& narrow, const Shape& wide, int dimension, int otherwise) {
  const int own = dimension - static_cast<int>(wide.size() - narrow.size());
  return dimension < 0 ? dimension : own >= 0 && (narrow[own] != 1 || wide[dimension] == 1) ? own : otherwise;
}

std::vector<Rule> product_rules(const Graph& graph, const Node& node) {
  const Shape& out = graph.values[node.outputs[0]].shape;
  std::vector<Rule> rules = out.size() == 2 ? std::vector<Rule>{{r, r, r}, {1, 0, p}, {0, r, 0}, {r, 1, 1}}
                                            : std::vector<Rule>{{r, r, r}, {0, 0, 0}, {2, 1, p}, {1, r, 1}, {r, 2, 2}};
  for (Rule& rule : rules) {
    for (size_t side = 0; node.has_scales && side < 2; ++side)
      rule.insert(rule.end() - 1, elements_of(graph.values[node.inputs[2 + side]].shape) == 1 ? r : int{rule[side]});
    if (node.has_bias)
      rule.insert(rule.begin(), dimension_within(graph.values[node.inputs[0]].shape, out, rule.back(), r));
  }
  return rules;
}

/// A shard stays whole only along the first of merged dimensions.
std::vector<Rule> view_rules(const View& view) {
  std::vector<Rule> rules{{r, r}, {p, p}};
  for (int from = 0; from < std::ssize(view.from); ++from) {
    for (int to = 0; to < std::ssize(view.to); ++to) {
      if (!view.from[from].empty() && !view.to[to].empty() && view.from[from][0] == view.to[to][0])
        rules.push_back({from, to});
    }
  }
  return rules;
}

/// A zigzag only reorders a dimension, so a rule that shards it holds for a zigzag too if all operands take one.
void add_zigzag_rules(const ShardedPlan& plan, size_t mesh_dimension, std::vector<Rule>& rules) {
  const Node& node = plan.next();
  if (node.has_scales || node.kind == Kind::grouped || node.kind == Kind::grouped_weights) return;
  for (Rule rule : std::vector(rules)) {
    bool is_wanted = false;
    for (size_t input = 0; input < node.inputs.size(); ++input)
      is_wanted |= rule[input] >= 0 && plan.placements[node.inputs[input]][mesh_dimension] == zigzag(rule[input]);
    if (!is_wanted || (node.kind == Kind::view && node.view.from[rule[0]] != node.view.to[rule[1]])) continue;
    for (int& placement : rule) placement = placement >= 0 ? zigzag(placement) : placement;
    rules.push_back(std::move(rule));
  }
}

bool has_enough(const Mesh& mesh, const Value& value, const Placements& placements) {
  return std::ranges::all_of(placements, [&](int each) {
    return each < 0 || is_zigzag(each) || mesh.pieces(placements, each) <= std::max<int64_t>(value.shape[each], 1);
  });
}

/// The grouped kernel needs a shard's rows to begin every 16 bytes.
bool has_aligned_rows(const Mesh& mesh, const Value& value, const Placements& placements) {
  const auto contiguous = static_cast<int>(value.shape.size()) - (value.is_transposed ? 2 : 1);
  const int pieces = mesh.pieces(placements, contiguous);
  const int64_t size = value.shape[contiguous];
  return pieces == 1 ||
         (size % pieces == 0 && std::llround(static_cast<double>(size) / pieces * size_of(value.dtype)) % 16 == 0);
}

bool keeps_whole_shards(const Mesh& mesh, const View& view, const Strategy& strategy) {
  for (size_t each = 0; each < mesh.dimensions(); ++each) {
    const int from = strategy.inputs[0][each];
    if (from < 0 || is_zigzag(from) || view.from[from] == view.to[strategy.output[each]]) continue;
    if (view.finest[view.from[from][0]] % mesh.pieces(strategy.inputs[0], from) != 0) return false;
  }
  return true;
}

bool is_feasible(const Graph& graph, const Node& node, const Strategy& strategy) {
  const auto has_room = [&](int value, const Placements& placements) {
    return graph.mesh.has_room_for_zigzags(graph.values[value].shape, placements);
  };
  if (!std::ranges::equal(node.inputs, strategy.inputs, has_room) || !has_room(node.outputs[0], strategy.output))
    return false;
  if (node.kind == Kind::view) return keeps_whole_shards(graph.mesh, node.view, strategy);
  if (node.kind == Kind::sum_to_shape || node.kind == Kind::add) return true;
  for (size_t input = node.first_operand(); input < node.inputs.size(); ++input) {
    const Value& value = graph.values[node.inputs[input]];
    if (!has_enough(graph.mesh, value, strategy.inputs[input])) return false;
    const bool is_grouped = node.kind == Kind::grouped || node.kind == Kind::grouped_weights;
    if (is_grouped && input < 2 && !has_aligned_rows(graph.mesh, value, strategy.inputs[input])) return false;
  }
  return true;
}

/// No shard turns into a Partial tensor, and no weight leaves its ranks.
bool is_reachable(const ShardedPlan& plan, int value, const Placements& to) {
  const Placements& from = plan.placements[value];
  if (!std::ranges::equal(from, to, [](int a, int b) { return a < 0 || b != p; })) return false;
  const Mesh& mesh = plan.graph->mesh;
  const auto travels = [&](const Move& move) { return !move.kind().empty() && mesh.sizes[move.dimension] > 1; };
  return !plan.graph->values[value].is_weight() || std::ranges::none_of(moves_between(mesh, from, to), travels);
}

/// The only strategy of an input or a redistribution.
Strategy fixed_strategy(const ShardedPlan& plan, const Node& node) {
  Placements target = node.like >= 0 ? plan.placements[node.like] : node.placements;
  if (node.like >= 0) std::ranges::replace(target, p, r);
  if (node.kind == Kind::input) return {{}, target};
  const Placements& source = plan.placements[node.inputs[0]];
  for (size_t each = 0; each < target.size(); ++each) {
    if (source[each] >= 0 && target[each] == p && plan.graph->mesh.sizes[each] > 1)
      fail("{} is sharded along mesh dimension {}, and a shard cannot become Partial; go through R",
           plan.graph->values[node.inputs[0]].name, each);
  }
  return {{target}, target};
}

}  // namespace

std::vector<Rule> rules_of(const Graph& graph, const Node& node) {
  const size_t width = node.inputs.size() + 1;
  const Shape& first = graph.values[node.inputs[0]].shape;
  std::vector<Rule> rules{Rule(width, r), Rule(width, p)};
  switch (node.kind) {
    case Kind::view:
      return view_rules(node.view);
    case Kind::product:
      return product_rules(graph, node);
    case Kind::grouped:
      rules = {{r, r, r}, {p, r, p}, {r, p, p}, {r, 2, 1}, {1, 1, p}};
      for (Rule& rule : rules) rule.insert(rule.end() - 1, width - 3, r);
      return rules;
    case Kind::grouped_weights:
      return {{r, r, r}, {p, r, p}, {r, p, p}, {r, 1, 2}, {0, r, 1}};
    case Kind::attention:
    case Kind::attention_gradients:
      return {Rule(width, r), Rule(width, 1), Rule(width, 0)};
    default:
      for (int dimension = 0; dimension < std::ssize(first); ++dimension) {
        rules.emplace_back(width, dimension);
        rules.back().back() = dimension_within(graph.values[node.outputs[0]].shape, first, dimension, p);
      }
      return rules;
  }
}

std::vector<Strategy> ShardedPlan::candidates() const {
  const Node& node = next();
  if (node.kind == Kind::input || node.kind == Kind::redistribute) return {fixed_strategy(*this, node)};
  const std::vector<Rule> usual_rules = rules_of(*graph, node);
  // The first mesh dimension varies slowest.
  std::vector<Strategy> all{{std::vector<Placements>(node.inputs.size())}};
  for (size_t dimension = 0; dimension < graph->mesh.dimensions(); ++dimension) {
    std::vector<Rule> rules = usual_rules;
    add_zigzag_rules(*this, dimension, rules);
    std::vector<Strategy> longer;
    for (const Strategy& shorter : all) {
      for (const Rule& rule : rules) {
        Strategy& each = longer.emplace_back(shorter);
        for (size_t input = 0; input < node.inputs.size(); ++input) each.inputs[input].push_back(rule[input]);
        each.output.push_back(rule.back());
      }
    }
    all = std::move(longer);
  }
  std::erase_if(all, [&](const Strategy& strategy) {
    return !is_feasible(*graph, node, strategy) ||
           !std::ranges::equal(node.inputs, strategy.inputs,
                               [&](int value, const Placements& to) { return is_reachable(*this, value, to); });
  });
  if (all.empty()) {
    fail("{}: PyTorch has no strategy for it that leaves its weights as they are placed",
         graph->values[node.outputs[0]].name);
  }
  return all;
}

}  // namespace fusesim::graphs
