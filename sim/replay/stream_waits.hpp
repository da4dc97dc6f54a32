#pragma once

#include <set>

#include "fusesim/traces/timeline.hpp"

namespace fusesim::replay {

/// What the order of a host's calls implies of its streams, whether or not a wait delayed anything.
struct StreamWaits {
  std::map<SliceId, std::vector<SliceId>> awaited;  ///< For a kernel, the work of other streams that it waits for.
  std::set<SliceId> without_a_wait;                 ///< The kernels that are known to wait for no collective.
};

/// The timeline's links must be sorted.
StreamWaits implied_stream_waits(const Timeline& timeline);

}  // namespace fusesim::replay
