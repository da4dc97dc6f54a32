#pragma once

#include "fusesim/sim/engine/pipeline.hpp"

// The events that a timeline shows of a step.

namespace fusesim::engine {

struct PipelineStep {
  double time = 0;
  /// A pipeline that never drains shows one round, so an
  /// event that reaches past its end is there at its start too, and begins before 0.
  std::vector<PipelineEvent> events;
  int64_t walked = 0;  ///< `walked` and `left_out` count micro-batches.
  int64_t left_out = 0;
};

/// The events of a step. It walks about `most_micro_batches`, but no fewer than fill the pipeline. One event on each
/// rank stands for the others, and gives the step its time.
PipelineStep pipeline_step(const Outline& outline, std::span<const double> pass_times, int64_t most_micro_batches);

}  // namespace fusesim::engine
