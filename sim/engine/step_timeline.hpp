#pragma once

#include "fusesim/sim/engine/steady_state.hpp"

namespace fusesim::engine {

/// A whole step in its real order and length, spliced from the simulated sample of its outline. Each stage has the
/// same ranks of the sample, with tracks that name their passes and layers, and a counter of their memory. The title
/// says what was left out to stay within `most_slices`. Everything takes `stretch` times as long as in the sample.
Timeline step_timeline(const Outline& outline, const Lowered& lowered, std::span<const Span> spans, int busiest_rank,
                       double stretch, int64_t most_slices);

}  // namespace fusesim::engine
