#pragma once

#include <optional>

#include "fusesim/traces/analysis/figures.hpp"

namespace fusesim::viewer {

/// A profile's step, from the first work that it launched on any rank to the last.
struct Step {
  int64_t number = 0;
  Range time;
};

Step step_numbered(const Trace& trace, int64_t number);

/// The whole step of median length. A profiler often cuts a step short, or marks one that launches nothing.
std::optional<Step> typical_step(const Trace& trace, std::span<const int64_t> numbers);

}  // namespace fusesim::viewer
