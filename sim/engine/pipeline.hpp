#pragma once

#include <span>

#include "fusesim/models/schedule/outline.hpp"

namespace fusesim::engine {

/// A whole step, as the stage with the most work sees it.
struct PipelineTime {
  double time = 0;
  double bubble = 0;         ///< The stage neither works nor sends.
  std::vector<double> runs;  ///< How often the stage runs each pass. A send and a receive at once count as one.
};

/// Puts the passes of an outline together, given the time of each. A send begins when both of its stages have ended a
/// pass, and holds both up. So nothing else runs beside it, and passes keep their times.
PipelineTime time_pipeline(const Outline& outline, std::span<const double> pass_times);

}  // namespace fusesim::engine
