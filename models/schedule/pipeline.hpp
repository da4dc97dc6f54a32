#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace fusesim {

enum class PipelineKind : uint8_t { gpipe, one_f_one_b, interleaved, zero_bubble, dual_pipe };

inline constexpr std::array pipeline_names{"gpipe", "1f1b", "interleaved", "zero-bubble", "dual-pipe"};

/// One stage's pass over one micro-batch.
struct Action {
  /// If the pipeline splits the backward pass, `backward` gives only the tokens' gradients, and `weights` the rest.
  enum class Work : uint8_t { forward, backward, weights };

  Work work = Work::forward;
  int stage = 0;
  int64_t micro_batch = 0;
  bool joins_next = false;  ///< The two wait for their inputs together, and hand on their results together.
};

/// Which stages each pipeline rank holds, and in which order it runs them.
struct Pipeline {
  PipelineKind kind = PipelineKind::one_f_one_b;
  int ranks = 1;
  int virtual_stages = 1;
  bool trains = false;
  /// Once the pipeline is full, each forward pass runs together with another micro-batch's backward pass. DualPipe
  /// joins the two in any case, but without this one follows the other.
  bool pairs = false;

  int stages() const { return ranks * virtual_stages; }
  bool is_dual() const { return kind == PipelineKind::dual_pipe; }
  bool splits_backward() const { return kind >= PipelineKind::zero_bubble; }
  bool can_pair() const { return trains && kind != PipelineKind::gpipe && kind != PipelineKind::zero_bubble; }
  /// A send begins when both of its ranks have ended a pass, and holds both up. Otherwise it runs beside their work.
  bool has_blocking_sends() const { return kind <= PipelineKind::one_f_one_b && virtual_stages == 1 && !pairs; }

  /// DualPipe feeds the odd micro-batches in at the last rank.
  int rank_of(int stage, int64_t micro_batch) const {
    return is_dual() && micro_batch % 2 == 1 ? ranks - 1 - stage : stage % ranks;
  }
  /// A rank's stages, in the order of their first use.
  std::vector<int> stages_on(int rank) const;

  std::vector<Action> actions_of(int rank, int64_t micro_batches) const;
};

}  // namespace fusesim
