#pragma once

#include "fusesim/sim/replay/contention.hpp"
#include "fusesim/sim/replay/workload.hpp"

namespace fusesim::replay {

/// A system with a workload's ranks on its nodes.
struct Machine {
  Flags flags;  ///< "system" and "set".
  System system;
  int domain = 0;
  int all_ranks = 0;
  Wire usual_wire = Wire::unknown;  ///< The wire of the collectives that do not tell theirs.

  Wire wire_of(const Reach& reach) const;

  /// One of the workload's shapes, with its ranks placed as those of one of its reaches, if a query can say that.
  std::optional<Shape> placed(const Workload& workload, int shape, int reach) const;

  /// A large op that stands for a piece whose sizes are unknown.
  Shape stand_in(const Workload& workload, const Piece& piece) const;

  /// What the workload's pieces take of this machine.
  Contenders contenders(const Workload& workload, Costs& costs) const;
};

}  // namespace fusesim::replay
