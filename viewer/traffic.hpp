#pragma once

#include <map>

#include "fusesim/traces/timeline.hpp"

namespace fusesim::viewer {

/// Bytes, by sender and receiver.
using Traffic = std::map<std::pair<int, int>, int64_t>;

/// A sum from all ranks comes to the rank that has the slice, and what goes to all leaves from there.
void add_traffic(const Timeline& timeline, int rank, const Slice& slice, Traffic& traffic);

/// Gives the ranks of a folded run the traffic of those that stand for them; past 512 ranks, it leaves none.
void unfold_traffic(const Timeline& timeline, Traffic& traffic);

}  // namespace fusesim::viewer
