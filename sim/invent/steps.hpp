#pragma once

#include "fusesim/sim/invent/rank_writer.hpp"

namespace fusesim::invent {

// Each function adds a design's scratch buffers and steps to an empty schedule. They fail if the design needs more
// streams or steps than a schedule may have.

void write_gather(OwnSchedule& schedule, const Space& space, const Design& design, const Batches& batches);
/// This serves both a reduce-scatter and an all-reduce.
void write_reduction(OwnSchedule& schedule, const Space& space, const Design& design, const Batches& batches);

}  // namespace fusesim::invent
