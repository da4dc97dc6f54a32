#pragma once

#include <span>

#include "fusesim/sim/engine/lowering.hpp"

// Builds timelines from the engine's spans.

namespace fusesim::engine {

/// One rank's slices and nothing else. Their names are indices into `lowered.labels`.
RankTimeline rank_timeline(const Lowered& lowered, std::span<const Span> spans, int rank);

/// All simulated ranks, with what each wait waited for, and counters of how busy links and memory are.
Timeline whole_timeline(const Lowered& lowered, std::span<const Span> spans);

}  // namespace fusesim::engine
