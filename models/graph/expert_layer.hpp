#pragma once

#include "fusesim/models/ops/moe/routed_op.hpp"

namespace fusesim::graphs {

/// The experts of one layer, and where the tokens of one micro-batch go.
struct ExpertLayer {
  std::shared_ptr<const Routing> routing;  ///< That of the ranks that hold one copy of the experts.
  ExpertOptions options;
  int64_t hidden = 0;
  int64_t width = 0;          ///< That of an expert, or without a dispatch of its slice.
  DType math = DType::bf16;   ///< The dtype that the experts multiply in.
  DType dtype = DType::bf16;  ///< The dtype of their results.

  /// The op `moe` for this layer, on `whole`'s machine.
  Query query(const Query& whole) const;
  /// The experts of a token, which is counted over all replicas. A shared expert on its own ranks is the last of all.
  std::vector<int> experts_of(int64_t token) const;
  /// The slots of the routing whose experts a rank of the graph holds.
  Range slots_on(int rank, int slices) const;

  /// The same choices for `tokens` tokens on one rank.
  ExpertLayer on_one_rank(int64_t tokens) const;
};

}  // namespace fusesim::graphs
