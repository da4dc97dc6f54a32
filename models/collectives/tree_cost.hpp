#pragma once

#include "fusesim/models/collectives/collective_cost.hpp"

namespace fusesim {

/// How a pipelined all-reduce over two trees runs. Each tree carries half of the bytes up and down again.
struct TreeCost {
  double rate = 0;  ///< Bytes a second on every edge.
  Seconds fill{};   ///< What each hop waits for its first chunk.
  Seconds path{};   ///< From the start until the first byte is back at the deepest leaf.
  Seconds flow{};   ///< From then until the last byte is.
};

/// In one node the trees span the ranks. Otherwise they span the nodes, and inside each node the ranks form a chain;
/// or with the mover `nvls` the switch reduces, and every rank has its own trees for its block.
TreeCost tree_cost(const System& system, const CollectiveCall& call, const Method& method);

}  // namespace fusesim
