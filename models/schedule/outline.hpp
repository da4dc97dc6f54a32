#pragma once

#include "fusesim/models/schedule/schedule.hpp"

// A schedule that repeats layers, micro-batches and pipeline stages, told briefly.

namespace fusesim {

/// `count` equal runs of `length` sections each. The sample holds `copies` of them, one after another.
struct Block {
  int first = 0;
  int length = 1;
  int copies = 1;
  int64_t count = 1;

  bool operator==(const Block&) const = default;
};

/// What one stage does with one micro-batch in one direction. All ranks of the stage begin it together, with nothing in
/// flight, so it takes the same time whenever it runs.
using Pass = std::vector<Block>;

/// Equal micro-batches. The lists hold indices of passes.
struct MicroBatches {
  int64_t count = 1;
  std::vector<size_t> forward;   ///< One for each stage.
  std::vector<size_t> backward;  ///< Empty in inference.
  std::vector<size_t> sends;     ///< The send between each stage and the next, either way.
};

struct Outline {
  /// The distinct passes, one after another on the ranks of one stage. With 0 copies, equal sections are there once and
  /// shared by all passes, which is exact only if all ranks end each section together.
  Schedule sample;
  int copies = 0;
  /// Work crosses the seams between sections, so the first and the last copy of a block are unlike the others.
  bool overlaps_seams = false;
  std::vector<Pass> passes;
  std::vector<MicroBatches> micro_batches;
  std::vector<size_t> updates;  ///< The pass that ends each stage's step; empty in inference.
  /// A micro-batch enters again as soon as it has left, as in decoding, so the pipeline never drains.
  bool loops = false;
};

struct Action {
  bool is_backward = false;
  int64_t micro_batch = 0;
};

/// A stage's actions in order. Training runs one forward pass and one backward pass in turn (1F1B), once the pipeline
/// is full.
inline std::vector<Action> actions_of(int stage, int stages, int64_t micro_batches, bool trains) {
  const int64_t ahead = trains ? std::min<int64_t>(stages - 1 - stage, micro_batches) : 0;
  std::vector<Action> actions;
  for (int64_t turn = 0; turn < micro_batches + ahead; ++turn) {
    if (turn < micro_batches) actions.push_back({false, turn});
    if (trains && turn >= ahead) actions.push_back({true, turn - ahead});
  }
  return actions;
}

}  // namespace fusesim
