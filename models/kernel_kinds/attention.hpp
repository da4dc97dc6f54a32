#pragma once

#include <optional>

#include "fusesim/models/hardware/figure.hpp"
#include "fusesim/models/kernel_kinds/kernel.hpp"

namespace fusesim {

/// The device's best kernel, one of FlashAttention-2's kind, or separate products, softmax and dropout.
enum class AttentionKernel : uint8_t { flash, flash2, unfused };

inline constexpr std::array attention_kernel_names{"flash", "flash2", "unfused"};

/// The keys that sparse attention reads, besides those of its window.
struct Sparsity {
  int64_t tokens_a_key = 1;  ///< A compressed cache has one key for so many tokens.
  int64_t top_k = 0;         ///< If not 0, an indexer scores all keys, and each query reads only its best so many.
  int64_t index_heads = 0;
  int64_t index_width = 0;

  bool operator==(const Sparsity&) const = default;
};

struct AttentionShape {
  int64_t batch = 1;
  int64_t queries = 1;  ///< `queries` and `keys` count the positions of one sequence.
  int64_t keys = 1;
  int64_t heads = 1;
  int64_t key_heads = 1;  ///< Each KV head serves heads / key_heads consecutive query heads.
  int64_t width = 1;
  int64_t value_width = 1;
  int64_t window = 0;   ///< If not 0, a causal query sees only its last `window` keys.
  bool causal = true;   ///< The last query sees all keys, and each before it one fewer.
  bool latent = false;  ///< The values are the keys' first columns, and are not read again.
  AttentionKernel kernel = AttentionKernel::flash;
  int64_t lead = 0;  ///< In a block of a longer sequence, the last causal query lies so far past the last key.
  std::optional<Sparsity> sparse{};  ///< It changes the time and the FLOPs. The numbers are those without it.

  Range keys_seen_by(int64_t query) const;
  /// The number of unmasked query-key pairs in one head and sequence.
  double pairs() const;
  /// The same over the keys of a sparse cache, of which a query reads `most`, or with 0 all.
  double sparse_pairs(int64_t most) const;
  double flops() const;
  /// A kernel for decoding also serves the few queries that check drafted tokens.
  bool decodes() const { return queries == 1 || (queries <= 16 && keys >= 8 * queries); }
  bool operator==(const AttentionShape&) const = default;
};

/// out = softmax(Q K^T / sqrt(width)) V. Rows are sequence after sequence, and columns head after head.
struct Attention {
  AttentionShape shape;
  Region queries;
  Region keys;
  Region values;
  Region out;
  /// If not empty, this is the backward pass: it reads `out` as the output's gradient, and writes the gradients of the
  /// queries, keys and values here.
  std::vector<Region> gradients;
  /// Set if these are only some of the keys. It has the logarithm of each query's and head's sum of exponentials: the
  /// forward pass writes that of these keys, and the backward pass reads that of all keys.
  Region log_sums{};
  Region result{};         ///< The output over all keys, which the backward pass of such a block reads.
  bool may_widen = false;  ///< A kernel for a narrow cache is taken to be no slower than the one for a wide cache.

  bool is_block() const { return !log_sums.empty(); }

  static void add_figures(FigureTable& table);
};

KernelOperands operands_of(const Attention& attention);
const char* shape_fault(const Attention& attention);
void run_on(Symbols& symbols, const Attention& attention);
KernelCost cost_of(const Attention& attention, const KernelContext& context);

/// What the kernel promises for each region that it writes, on `rank`.
std::vector<Promise> results_of(const Attention& attention, int rank);

/// Reference attention in plain loops, from the operands that the kernel reads to those that it writes.
std::vector<Doubles> plain_attention(const AttentionShape& shape, const std::vector<Doubles>& operands,
                                     bool is_block = false);

/// Attention kernels differ by phase, by whether the keys have 8 bits, and by whether they are latent.
inline constexpr std::array attention_names{"prefill",     "decode", "prefill-8bit",
                                            "decode-8bit", "latent", "latent-8bit"};

/// What the cost of attention depends on.
struct AttentionCall {
  AttentionShape shape;
  DType dtype = DType::bf16;
  DType key_dtype = DType::bf16;
  bool is_backward = false;

  /// The kernel's place in attention_names.
  size_t family() const;
  /// The call's place in its correction: sequences times heads, the keys that the last query sees, and the width.
  /// Latent attention has one width, so its axes are the sequences, the keys and the heads.
  std::array<double, 3> point() const;
};

/// The name of a family's figures and of its correction, as in "attention.decode".
std::string attention_key(size_t family);
std::vector<FreeFigure> attention_figures_to_fit(size_t family);

KernelCost attention_cost(const System& system, const AttentionCall& call);

}  // namespace fusesim
