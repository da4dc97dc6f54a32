#pragma once

#include "fusesim/sim/replay/workload.hpp"
#include "fusesim/traces/read/kernel_names.hpp"

// A what-if is given by the flags "system", "from", "ranks-per-node", "wire", "set", "overlap", "launch",
// "no-stragglers", "no-slow-links", "fuse" and "fuse-only".

namespace fusesim::replay {

inline constexpr const char* title_of_a_replayed_job = "replay of a recorded job";

/// Reads profiles, fusesim's own traces or Chakra traces, and finds the system that they ran on.
Workload read_workload(const std::vector<std::string>& paths, const NamePatterns& patterns, const Flags& what_if,
                       Costs& costs);

/// Gives a profile its system and its nodes: those of the what-if, or else those that it shows.
void place_profile(Workload& workload, const Flags& what_if, Costs& costs);

struct Replayed {
  Graph graph;
  Timing timing;
  Seconds span{};
  double modelled_share = 0;  ///< The share of device time that went through the cost models. The rest was scaled.
  int fused = 0;              ///< The number of collectives that were fused with a neighbour.
  std::optional<int> counted_rank;  ///< Without stragglers, the place of the quickest rank, whose span counts.
  std::shared_ptr<const Timeline> simulated;  ///< The graph's timeline, if the run was simulated again.
  double spread = 0;                          ///< The spread of that simulation's time.
  std::vector<double> stretches;  ///< What the change in contention did to each piece's time. Empty if there was none.
};

Replayed replay(const Workload& workload, const Flags& what_if, Costs& costs);

/// The span's interval: with every uncertain time at the short end of its own interval, and at the long one.
std::pair<Seconds, Seconds> span_range(const Workload& workload, const Flags& what_if, const Replayed& likeliest,
                                       Costs& costs);

/// The devices' work at its new times.
Timeline replayed_timeline(const Workload& workload, const Replayed& replayed);

/// The shares of transfer time that have a neighbour to fuse with, and that also have known shapes.
std::pair<double, double> fusable_shares(const Workload& workload);

}  // namespace fusesim::replay
