#pragma once

#include "fusesim/sim/replay/machine.hpp"

namespace fusesim::replay {

/// A group of ranks whose large transfers all take too long.
struct SlowLink {
  int reach = none;
  double factor = 1;         ///< How many times as long they take.
  bool is_by_model = false;  ///< The measure is the system's model, as no group makes the same calls at its rate.

  std::string description(const Workload& workload) const;
};

/// The slow links of a profile on the machine that it ran on, the slowest first.
std::vector<SlowLink> slow_links(const Workload& workload, const Machine& machine, Costs& costs);

}  // namespace fusesim::replay
