#pragma once

#include "fusesim/models/ops/query.hpp"
#include "fusesim/models/sharding/graph.hpp"

namespace fusesim::sharding {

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

/// A collective that can run inside a product of two matrices: the gather of its rows or columns, or its sum.
struct Fusion {
  size_t product = 0;
  Exchange exchange;
  Choice choice;
};

}  // namespace fusesim::sharding

namespace fusesim {

/// A graph with a strategy for each node so far.
struct ShardedPlan {
  std::shared_ptr<const sharding::Graph> graph;
  std::vector<int> picks;  ///< Each strategy's index among its node's candidates.
  std::vector<sharding::Strategy> strategies;
  std::vector<sharding::Placements> placements;  ///< The placements of each value.

  const sharding::Node& next() const { return graph->nodes[picks.size()]; }
  /// The strategies that the next node can take, in DTensor's order.
  std::vector<sharding::Strategy> candidates() const;
  void take(int pick, sharding::Strategy strategy);

  std::vector<sharding::Move> moves_of(size_t node, size_t input) const;
  std::vector<sharding::Exchange> exchanges_of(size_t node) const;
  std::vector<sharding::Fusion> fusions() const;
};

namespace sharding {

/// DTensor's estimate of the cost of moving the next node's inputs.
double dtensor_cost(const ShardedPlan& plan, const Strategy& strategy, int ranks_per_node);

ShardedPlan dtensor_plan(std::shared_ptr<const Graph> graph, int ranks_per_node);
ShardedPlan plan_of(std::shared_ptr<const Graph> graph, const std::vector<int>& picks);

/// The machine that `flags` describe, with the mesh's ranks on it, and no plan yet.
Query sharded_query(const Graph& graph, Flags flags, Catalog& catalog);
Query with_plan(Query query, ShardedPlan plan);
inline const ShardedPlan& plan_in(const Query& query) {
  return *query.options.get<std::shared_ptr<const ShardedPlan>>();
}

/// The strategies and the fusions, as one word for --plan, and back.
std::string plan_text(const Query& query);
Query with_plan_text(const Query& machine, std::shared_ptr<const Graph> graph, const std::string& text);

/// The buffer that holds a rank's part of result number `index`.
inline std::string result_name(size_t index) { return "result " + std::to_string(index); }

}  // namespace sharding
}  // namespace fusesim
