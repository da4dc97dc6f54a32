#pragma once

#include "fusesim/sim/replay/replay.hpp"
#include "fusesim/sim/replay/verdict.hpp"

// The usual changes to a job, ranked by what their replays gain.

namespace fusesim::replay {

struct Gain {
  std::string flags;
  Seconds span{};
  std::string change;  ///< The same in words.
  Flags what_if;
};

/// Tries each usual what-if on top of this one, and returns the best first. Skips any that needs an unknown wire.
std::vector<Gain> gains(const Workload& workload, const Flags& what_if, Costs& costs);

struct Change {
  std::string name;
  std::string flags;  ///< Those to add to the replay.
  double speedup = 1;
  double low = 1;
  double high = 1;
};

/// The first three of the gains that are worth 1%, with their intervals.
std::vector<Change> best_changes(const Workload& workload, const Flags& what_if, const std::vector<Gain>& gains,
                                 Costs& costs);

struct Diagnosis {
  std::optional<Verdict> verdict;  ///< None if the trace has no work.
  std::vector<Change> changes;
  std::vector<std::string> warnings{};

  /// One sentence on what to do. It needs a verdict.
  std::string advice() const;
};

/// The verdict's path through a whole trace. It is empty if no device works.
CriticalPath critical_path(const Trace& trace);

/// Its `path` is empty, since the replayed timeline numbers its slices anew.
Verdict verdict_of(const Workload& workload, const Replayed& replayed);

/// The verdict on a trace. For a whole profile it also has the best changes, unless `costs` is null.
Diagnosis diagnose(const Trace& trace, Costs* costs, std::optional<Range> window = {});

}  // namespace fusesim::replay
