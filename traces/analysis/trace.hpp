#pragma once

#include <map>

#include "fusesim/traces/analysis/collectives.hpp"
#include "fusesim/traces/overlap.hpp"

namespace fusesim {

/// A timeline with the results of its analysis.
struct Trace {
  Timeline timeline;  ///< The links are sorted by `to`, and include the inferred ones.
  std::vector<TracedCollective> collectives;
  std::map<SliceId, size_t> collective_of;
  std::vector<std::vector<Phase>> phases;  ///< The phases of each rank.
  Range time;                              ///< The range from 0 to the end of the last slice.
  Range work;                              ///< The range from the devices' first work to the end of their last.

  /// The time that a collective's slice spent waiting for its last peer.
  int64_t waiting_ns(SliceId id) const;
};

Trace analyse(Timeline recorded);

/// Whether any rank ever computes and communicates at once.
bool has_overlap(const Trace& trace);

}  // namespace fusesim
