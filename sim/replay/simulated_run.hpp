#pragma once

#include "fusesim/sim/replay/workload.hpp"

// A simulated trace records its machine and usually its query, so it can be simulated again on another machine.

namespace fusesim::replay {

/// Restores the workload's placement. `with_machine` adds its system, and its query if that still gives this trace.
void restore_simulation(Workload& workload, bool with_machine, Costs& costs);

/// Simulates the workload's query on this machine. Also returns the spread of that prediction.
std::pair<Workload, double> simulate_again(const Workload& workload, const Flags& machine, Costs& costs);

}  // namespace fusesim::replay
