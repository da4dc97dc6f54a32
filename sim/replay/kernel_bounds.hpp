#pragma once

#include "fusesim/sim/replay/graph.hpp"

namespace fusesim::replay {

/// Decides whether kernels without shapes are compute-bound or memory-bound. Give it one rank's kernels in order.
class KernelBounds {
 public:
  /// `decodes` says whether the rank's first attention kernel belongs to a decoding step.
  explicit KernelBounds(bool decodes = false) : decodes_(decodes) {}

  /// Sets the piece's resource, and whether that is a guess.
  void describe(std::string_view name, const KernelClass& kernel, Piece& piece);

 private:
  bool decodes_;
  bool had_many_tokens_ = false;  ///< Whether the last GEMM's tile suggests many tokens.
};

inline bool is_decoding(const KernelClass& kernel) {
  return kernel.computes == "attention" && kernel.bound == "memory";
}

/// FlashAttention-2 also prefills a paged cache with its decoding kernel, so the preceding GEMM has to decide.
inline bool may_prefill(std::string_view attention) { return attention.find("splitkv") != std::string_view::npos; }

}  // namespace fusesim::replay
