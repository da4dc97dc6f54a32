#pragma once

#include "fusesim/models/ops/query.hpp"
#include "fusesim/traces/timeline.hpp"

// What a predicted timeline records of its query.

namespace fusesim {

/// Notes the query's system and placement in the timeline, for a replay.
void record_machine(const Query& query, Timeline& timeline);

/// Notes what a model's step achieves if it takes `time`.
void record_throughput(const Query& query, Seconds time, Timeline& timeline);

/// Records the query's flags too, so that a replay can simulate it again. An absolute path is made relative to the
/// working folder, or cut to its file name if it lies outside.
void record_query(const Query& query, const std::string& schedule, Flags flags, Timeline& timeline);

}  // namespace fusesim
