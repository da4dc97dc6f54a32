#pragma once

#include "fusesim/models/ops/query.hpp"
#include "fusesim/sim/study/goal.hpp"

namespace fusesim {

/// The values of a knob that an inverse search tries before it bisects.
struct Ladder {
  std::vector<double> rungs;  ///< From the worst value to the best.
  bool descends = false;      ///< Less is better.
  double step = 0;            ///< Every value is a multiple of this; 0 if any value will do.
  /// The rungs before this one lie far out, and are tried only if the goal holds on all others.
  size_t first_usual = 0;
  size_t rungs_past_goal = SIZE_MAX;  ///< So many are tried past the first that meets the goal.
};

/// Fails if the knob cannot change the goal's figure.
Ladder ladder_of(const Op& op, const Flags& flags, const InverseQuestion& question, Catalog& catalog);

/// The usual rungs in the other order, for a knob whose better end has turned out to be the worse.
Ladder turned(Ladder ladder);

}  // namespace fusesim
