#pragma once

#include <array>

#include "fusesim/base/dtype.hpp"

namespace fusesim::graphs {

enum class Recompute : uint8_t { none, selective, full };

inline constexpr std::array recompute_names{"none", "selective", "full"};

/// Whose recomputation it is. Megatron's runs a whole layer again, or selectively its attention. PyTorch's stops when
/// it has all that the backward pass reads, and selectively keeps attention, sums over ranks and every other product.
enum class Checkpointing : uint8_t { megatron, pytorch };

inline constexpr std::array checkpointing_names{"megatron", "pytorch"};

/// What a training step keeps, and how its replicas share their state.
struct Training {
  /// From 1 on the replicas shard the optimiser's state, from 2 on the gradients too, and at 3 also the weights.
  int zero = 0;
  int shard_group = 1;                 ///< So many neighbouring replicas hold one copy of what is sharded.
  DType gradient_dtype = DType::bf16;  ///< That in which the weights' gradients are accumulated and summed.
  /// As in PyTorch's FSDP, the only weights that stay are the fp32 shards, and kernels copy to and from the buckets.
  /// Otherwise weights and gradients lie in their buckets.
  bool copies_buckets = false;
  /// Under sequence parallelism a product keeps only its own tokens, and gathers the others again for its backward
  /// pass.
  bool regathers = false;
  Recompute recompute = Recompute::none;
  Checkpointing checkpointing = Checkpointing::megatron;
};

}  // namespace fusesim::graphs
