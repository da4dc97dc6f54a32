#pragma once

#include "fusesim/models/collectives/collective_cost.hpp"

namespace fusesim {

/// How a pipelined all-reduce over two trees runs. Each tree carries half of the bytes up and down again.
struct TreeCost {
  double rate = 0;  ///< Bytes per second on every edge.
  Seconds fill{};   ///< Each hop's wait for its first chunk.
  Seconds path{};   ///< The time from the start until the first byte is back at the deepest leaf.
  Seconds flow{};   ///< The further time until the last byte is back.
};

/// In one node the trees span the ranks. Otherwise they span the nodes, and inside each node the ranks form a chain;
/// or with the mover `nvls` the switch reduces, and every rank has its own trees for its block.
TreeCost tree_cost(const System& system, const CollectiveCall& call, const Method& method);

}  // namespace fusesim
