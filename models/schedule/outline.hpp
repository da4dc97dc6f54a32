#pragma once

#include <map>

#include "fusesim/models/schedule/live_memory.hpp"
#include "fusesim/models/schedule/pipeline.hpp"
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

/// A layer of a stage, or what comes before or after its layers. It takes the next `length` sections of a block.
struct StagePart {
  int block = 0;  ///< An index among the stage's blocks.
  int length = 1;
  int layer = -1;  ///< Its number in the model, if it is a layer.
};

/// Equal micro-batches. The lists hold indices of passes.
struct MicroBatches {
  int64_t count = 1;
  std::array<std::vector<size_t>, 3> passes;  ///< For each Action::Work that the pipeline has, one for each stage.
  std::vector<size_t> sends;                  ///< The send between each pipeline rank and the next, either way.

  size_t pass_of(Action::Work work, int stage) const { return passes.at(static_cast<size_t>(work))[stage]; }
};

struct Outline {
  /// The distinct passes, one after another on the ranks of one stage. With 0 copies, equal sections are there once and
  /// shared by all passes, which is exact only if all ranks end each section together.
  Schedule sample;
  int copies = 0;
  /// Work crosses the seams between sections, so the first and the last copy of a block are unlike the others.
  bool overlaps_seams = false;
  bool is_longest = false;  ///< No longer sample can be had.
  Pipeline pipeline;
  std::vector<Pass> passes;
  std::vector<MicroBatches> micro_batches;
  /// For a forward and a backward pass, the pass that runs both together, with the weights' gradients.
  std::map<std::pair<size_t, size_t>, size_t> pairs;

  // Training has these three passes for each stage, once a step.
  std::vector<size_t> gathers;
  std::vector<size_t> sums;
  std::vector<size_t> updates;
  /// The replicas' traffic runs beside other work. `gathers` then holds the stage's first forward pass too, and `sums`
  /// its last backward pass, each with that traffic beside it. They say how late those can end.
  bool hides_replicas = false;

  /// A micro-batch enters again as soon as it has left, as in decoding, so the pipeline never drains.
  bool loops = false;

  // The rest is for timelines.
  /// Each stage's parts in the order of its forward pass. Unless it is a pair, a pass has the stage's blocks once for
  /// each of its phases, and in that order also if it runs backwards.
  std::vector<std::vector<StagePart>> parts;
  std::function<StepMemory()> memory;
};

}  // namespace fusesim
