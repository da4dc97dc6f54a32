#pragma once

#include "fusesim/sim/replay/graph.hpp"

namespace fusesim::replay {

struct PathStep {
  /// `latency` is the gap between a cause and its effect.
  enum class Part : uint8_t { compute, communication, memory, host, latency };

  Range time;
  Part part = Part::compute;
  SliceId slice;  ///< For `host` and `latency`, this is the slice that the step leads to.
};

inline constexpr std::array path_part_names{"compute", "communication", "copies", "host", "latency"};

struct CriticalPath {
  std::vector<PathStep> steps;  ///< The steps in order of time, without gaps.
  std::array<int64_t, path_part_names.size()> part_ns{};
};

/// What limits a run: its critical path, split by cause.
struct Verdict {
  enum class Cause : uint8_t { compute, communication, straggler, host };
  static constexpr std::array cause_names{"compute", "communication", "straggler", "host"};

  std::array<double, cause_names.size()> ns{};
  CriticalPath path;             ///< The same time by what runs in it, whether or not its rank is late.
  std::optional<int> late_rank;  ///< The traced rank that the others wait for longest.
  double idle_ns = 0;  ///< The ranks' mean idle time, in a profile between each one's first work and its last.
  bool is_of_a_pipeline = false;  ///< Its ranks are stages, whose idle time is their bubble.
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
