#pragma once

#include "fusesim/sim/invent/space.hpp"

namespace fusesim::invent {

/// The shard of the rank that lies `round` nodes and, within its node, `step` places ahead.
struct Turn {
  int round = 0;
  int step = 0;

  bool is_own() const { return round == 0 && step == 0; }
};

/// Columns of the result, and rows counted from the start of the shortest shard.
struct Slice {
  Range rows;
  Range columns;
};

/// What one GEMM step multiplies: the same slice of some shards.
struct Batch {
  std::vector<Turn> turns;
  Slice slice;
};

/// A design's GEMM steps in their order. They are the same on every rank.
struct Batches {
  Batches(const Space& space, const Design& design);

  /// The rows of `shard` that a slice stands for. The last slice takes the row by which a shard may be longer.
  Range rows_of(Range shard, const Slice& slice) const;

  int rounds = 1;
  int steps = 1;
  Slice whole;
  std::vector<Batch> all;
};

/// Cuts `length` at multiples of `granule`: `ramp_up` growing chunks, `even` equal ones, then `ramp_down` shrinking
/// ones. There are fewer chunks if there are fewer granules.
std::vector<Range> cut(int64_t length, int64_t granule, int ramp_up, int even, int ramp_down, double ratio);

}  // namespace fusesim::invent
