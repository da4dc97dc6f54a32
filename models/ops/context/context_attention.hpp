#pragma once

#include "fusesim/models/ops/context/chunks.hpp"
#include "fusesim/models/ops/op.hpp"

// Attention on sequences that the builder's ranks share. The op `attention` and a model's --cp both run this.

namespace fusesim {

enum class ContextSchedule : uint8_t { serial, ring, all_gather, all_to_all };

inline ContextSchedule context_schedule_named(std::string_view name) {
  if (name == "ring" || name == "zigzag") return ContextSchedule::ring;
  if (name == "all-gather") return ContextSchedule::all_gather;
  return name == "all-to-all" ? ContextSchedule::all_to_all : ContextSchedule::serial;
}

class AttentionBlocks;
struct ContextAttention;

/// A user's way to bring all ranks' keys to `blocks` and attend to them. The backward pass takes it too, and then sums
/// the keys' gradients with the library's reduce-scatter.
struct KeySteps {
  std::function<void(Builder&, const ContextAttention&, AttentionBlocks&)> write;
};

/// Among the options of a query of `attention`, this has a user's schedule write only its steps, on these blocks.
struct GivenBlocks {
  AttentionBlocks* blocks = nullptr;
};

/// The steps of a user's schedule of the op `attention`, for a model on the system of `whole`.
KeySteps key_steps_of(BuildProgram build, const Query& whole);

/// One rank's operands. Each is a whole input, or a whole buffer that was handed on.
struct ContextAttention {
  AttentionShape shape;  ///< That of the whole sequences.
  Chunks chunks;
  ContextSchedule schedule = ContextSchedule::serial;
  Region queries;
  Region keys;
  Region values;
  KeySteps own_steps{};  ///< If set, they replace `schedule`.
};

/// The output, followed by what else the backward pass needs of the forward one.
using Attended = std::vector<Region>;

Attended attend_over_ranks(Builder& b, const ContextAttention& x);
/// Declares such buffers, for a backward pass that is timed without its forward pass.
Attended room_for_attended(Builder& b, const ContextAttention& x);

/// The gradients of the queries, keys and values.
std::vector<Region> attention_gradients_over_ranks(Builder& b, const ContextAttention& x, const Attended& attended,
                                                   const Region& gradient);

/// Whether `all_to_all` can give each rank equally many heads.
inline bool can_share_heads(const AttentionShape& shape, int ranks) {
  return shape.heads % ranks == 0 && (shape.key_heads % ranks == 0 || ranks % shape.key_heads == 0);
}

/// The same results on a rank that holds the rows of all ranks, one after another, for any number of batches.
std::vector<Region> attend_in_order(Builder& b, const ContextAttention& x, std::optional<Region> gradient);

}  // namespace fusesim
