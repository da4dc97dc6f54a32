#pragma once

#include <span>

#include "fusesim/models/schedule/outline.hpp"

namespace fusesim::engine {

/// A whole step, as the pipeline rank with the most work sees it.
struct PipelineTime {
  double time = 0;
  double bubble = 0;  ///< The rank neither works nor waits for a transfer.
  /// How often the rank runs each pass. A transfer counts by the share of it that holds the rank up.
  std::vector<double> runs;
};

/// Puts the passes of an outline together, given the time of each.
PipelineTime time_pipeline(const Outline& outline, std::span<const double> pass_times);

/// Something that a pipeline rank does.
struct PipelineEvent {
  enum class Kind : uint8_t { actions, send, gather, sum, update };

  Kind kind = Kind::actions;
  int rank = 0;
  double start = 0;
  double end = 0;
  std::vector<Action> actions{};  ///< Those that run together, or the one whose result is sent.
};

/// The events of a step. A long one is cut to the micro-batches that `time_pipeline` walks.
std::vector<PipelineEvent> pipeline_events(const Outline& outline, std::span<const double> pass_times);

}  // namespace fusesim::engine
