#pragma once

#include "fusesim/models/graph/graph.hpp"

// The strategies that a chain's nodes can take, and DTensor's choice among them.

namespace fusesim::graphs {

/// The placement of each input along one mesh dimension, followed by that of the outputs.
using Rule = std::vector<int>;

/// A node's rules as DTensor lists them. The node must be of a kind that chains have.
std::vector<Rule> rules_of(const Graph& graph, const Node& node);

/// The placements in which a node takes its inputs, and gives its outputs.
struct Strategy {
  std::vector<Placements> inputs;
  Placements output;
};

/// A collective of a plan.
struct Exchange {
  size_t node = 0;
  size_t input = 0;
  Move move;
  double bytes = 0;  ///< The size as nccl-tests counts it, on the first rank.

  /// The kind and the mesh dimension, such as "ag0".
  std::string name() const { return move.kind() + std::to_string(move.dimension); }
};

/// A graph with a strategy for each node so far.
struct ShardedPlan {
  std::shared_ptr<const Graph> graph;
  std::vector<int> picks;  ///< Each strategy's index among its node's candidates.
  std::vector<Strategy> strategies;
  std::vector<Placements> placements;  ///< The placements of each value.

  const Node& next() const { return graph->nodes[picks.size()]; }
  /// The strategies that the next node can take, in DTensor's order. None has a collective on a weight.
  std::vector<Strategy> candidates() const;
  void take(int pick, Strategy strategy);

  std::vector<Move> moves_of(size_t node, size_t input) const;
  std::vector<Exchange> exchanges_of(size_t node) const;
};

/// DTensor's estimate of the cost of moving the next node's inputs.
double dtensor_cost(const ShardedPlan& plan, const Strategy& strategy, int ranks_per_node);

ShardedPlan dtensor_plan(std::shared_ptr<const Graph> graph, int ranks_per_node);
ShardedPlan plan_of(std::shared_ptr<const Graph> graph, const std::vector<int>& picks);

}  // namespace fusesim::graphs
