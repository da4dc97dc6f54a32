#pragma once

#include "fusesim/sim/engine/worker.hpp"

// Two ranks are in one class if they do the same work, get the same signals from the same classes, and share the same
// wires with the same classes. They then have the same timeline, so the engine runs one of them.

namespace fusesim::engine {

struct ClassRun {
  std::vector<Span> spans;  ///< One span for each activity of the whole plan.
  int classes = 0;
};

/// Runs one rank of each class. If that would save less than half of the ranks, it runs them all.
ClassRun run_in_classes(const Plan& plan, Worker& worker);

}  // namespace fusesim::engine
