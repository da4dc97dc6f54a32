#pragma once

#include <map>

#include "fusesim/traces/timeline.hpp"

namespace fusesim::viewer {

/// The bytes sent, by sender and receiver.
using Traffic = std::map<std::pair<int, int>, int64_t>;

/// Adds a slice's bytes. A reduction from all ranks arrives at the slice's rank, and a multicast leaves from it.
void add_traffic(const Timeline& timeline, int rank, const Slice& slice, Traffic& traffic);

/// Copies the traffic of a folded run's simulated ranks to the ranks that they stand for. Clears it past 512 ranks.
void unfold_traffic(const Timeline& timeline, Traffic& traffic);

}  // namespace fusesim::viewer
