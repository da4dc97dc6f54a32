#pragma once

#include "fusesim/sim/replay/graph.hpp"

namespace fusesim::replay {

/// What limits a run: its critical path, split by cause.
struct Verdict {
  enum class Cause : uint8_t { compute, communication, straggler, host };
  static constexpr std::array cause_names{"compute", "communication", "straggler", "host"};

  std::array<double, cause_names.size()> ns{};
  std::optional<int> late_rank;  ///< The traced rank that the others wait for longest.
  double idle_ns = 0;            ///< The ranks' mean idle time, between each one's first work and its last.
  /// The ranks that compute for much longer than the median one.
  std::vector<int> heavy_ranks;

  Cause bound() const;
  double span_ns() const;
  std::string sentence() const;
};

/// The part of a run that a verdict is of.
struct VerdictScope {
  std::optional<Range> window{};
  std::optional<int> rank{};  ///< A place among the timeline's ranks, if that rank waits for no other.
};

/// `timeline` is the one whose slices the graph's items name.
Verdict verdict_of(const Timeline& timeline, const Graph& graph, const Timing& timing, VerdictScope scope = {});

}  // namespace fusesim::replay
