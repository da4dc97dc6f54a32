#pragma once

#include <optional>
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

/// One of the outline's passes, as one stage runs it.
struct StagePass {
  size_t number = 0;
  int stage = 0;
  bool runs_backwards = false;

  auto operator<=>(const StagePass&) const = default;
};

/// Something that a pipeline rank does.
struct PipelineEvent {
  /// Only a send that holds its sender up is an event there. `left_out` stands for micro-batches that are not walked.
  enum class Kind : uint8_t { actions, receive, send, gather, sum, update, left_out };

  Kind kind = Kind::actions;
  int rank = 0;
  double start = 0;
  double end = 0;
  std::vector<Action> actions{};    ///< Those that run together, or the one whose input is sent.
  std::vector<StagePass> passes{};  ///< What the rank runs. Traffic beside its work has none.
  std::optional<size_t> pair{};     ///< The pass that runs all those together.
  std::optional<int> peer{};        ///< The other rank of a receive or a send.
};

/// How many micro-batches of each kind are walked. Past the `least`, whole strides are left out.
std::vector<int64_t> walked_counts(const Outline& outline, int64_t least, int64_t stride);

/// The events of a pipeline that fills and drains with so many micro-batches of each kind. A rank's transfers come
/// before the actions that wait for them.
std::vector<PipelineEvent> walk_pipeline(const Outline& outline, std::span<const double> pass_times,
                                         const std::vector<int64_t>& counts);

}  // namespace fusesim::engine
