#pragma once

#include <span>

#include "fusesim/models/ops/query.hpp"
#include "fusesim/sim/engine/lowering.hpp"

// Builds timelines from the engine's spans.

namespace fusesim::engine {

/// One rank's slices and nothing else. Their names are indices into `lowered.labels`.
RankTimeline rank_timeline(const Lowered& lowered, std::span<const Span> spans, int rank);

/// All simulated ranks, with what each wait waited for, and counters of how busy links and memory are.
Timeline whole_timeline(const Lowered& lowered, std::span<const Span> spans);

/// Notes the query's system and placement in the timeline, for a replay.
void record_machine(const Query& query, Timeline& timeline);

/// Records the query's flags too, so that a replay can simulate it again. An absolute path is made relative to the
/// working folder, or cut to its file name if it lies outside.
void record_query(const Query& query, const std::string& schedule, Flags flags, Timeline& timeline);

}  // namespace fusesim::engine
