#pragma once

#include "fusesim/sim/engine/pipeline.hpp"
#include "fusesim/traces/timeline.hpp"

namespace fusesim::engine {

/// A timeline with a row for each pipeline rank, and a slice for each of its actions and transfers. If the
/// events leave micro-batches out, its title says so.
Timeline pipeline_timeline(const Outline& outline, std::span<const PipelineEvent> events);

}  // namespace fusesim::engine
