#pragma once

#include "fusesim/sim/engine/pipeline.hpp"
#include "fusesim/traces/timeline.hpp"

namespace fusesim::engine {

/// A timeline with a row for each pipeline rank, and a slice for each of its actions and transfers.
Timeline pipeline_timeline(const Pipeline& pipeline, std::span<const PipelineEvent> events);

}  // namespace fusesim::engine
