#pragma once

#include <map>
#include <span>

#include "fusesim/models/graph/graph.hpp"

namespace fusesim::graphs {

/// Runs a layer's forward nodes again at the start of its backward pass, as far as the graph's `training` asks.
class Recomputation {
 public:
  Recomputation(Graph& graph, std::span<const Node> forward, Turn turn);

  /// A forward value as the backward pass finds it.
  int kept(int value) const { return copies_.contains(value) ? copies_.at(value) : value; }

  /// Call this when the layer's backward pass is complete.
  void drop_what_nothing_reads();

 private:
  double kept_share_of(const Node& node);

  Graph& graph_;
  std::map<int, int> copies_;
  Range nodes_;
  int matrices_ = 0;
};

}  // namespace fusesim::graphs
