#pragma once

#include "fusesim/viewer/session.hpp"

// What stands above and below the timeline.

namespace fusesim::viewer {

/// Draws each run's verdict with its critical path as a bar, and the best changes as buttons.
void verdicts(Session& session);

/// Names the colours that the runs have.
void legend(const Scene& scene);

}  // namespace fusesim::viewer
