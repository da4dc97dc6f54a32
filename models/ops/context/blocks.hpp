#pragma once

#include "fusesim/models/ops/context/context_attention.hpp"

namespace fusesim {

/// A rank's queries against the keys of one rank after another. The results are promised over all pairs of chunks that
/// see each other, whatever a schedule then does, so `check` finds any that it leaves out.
class AttentionBlocks {
 public:
  /// With `attended` and the output's `gradient`, this is the backward pass.
  AttentionBlocks(Builder& b, const ContextAttention& x, const Attended& attended,
                  std::optional<Region> gradient = std::nullopt);

  bool is_backward() const { return gradient_.has_value(); }

  /// The rank's own keys and values, side by side.
  const Region& own_keys() const { return own_keys_; }
  /// Where those of `owner` land.
  Region keys_of(int owner) const { return slot(landed_, owner); }
  /// The rank's addend to their gradient, which is there once it has attended to them.
  Region gradient_for(int owner) const { return slot(addends_, owner); }
  /// The rows for `owner` of a buffer that is shaped like those two.
  Region slot(const Region& stack, int owner) const;

  /// Launches one kernel on the keys of `owners`, and one that joins its results to those so far.
  void attend_to(const std::vector<int>& owners);

  void write_output();
  /// `summed` holds the sum of all ranks' addends for this rank.
  std::vector<Region> gradients(const Region& summed);

 private:
  struct Block {
    int owner = 0;
    int query_chunk = 0;
    int key_chunk = 0;
    Attention kernel;
  };

  void add_block(int owner, int query_chunk, int key_chunk);
  void give_gradient_to(int owner);
  void write_output_of(int chunk, const Region& blocks_out, const Region& blocks_log_sums);

  Builder& b_;
  const ContextAttention& x_;
  const Attended& attended_;
  std::optional<Region> gradient_;
  Region own_keys_;
  Region landed_;
  Region seen_;
  Region addends_;
  std::vector<Region> results_;  ///< The buffers that the blocks write, each with a slot for every pair of chunks.
  std::vector<std::vector<Block>> blocks_;  ///< By owner.
  bool has_results_ = false;
};

}  // namespace fusesim
