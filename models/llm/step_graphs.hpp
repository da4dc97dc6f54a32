#pragma once

#include <mutex>

#include "fusesim/models/graph/figures.hpp"
#include "fusesim/models/llm/step_traces.hpp"

namespace fusesim {

/// A step with its graphs. Each is built when it is first needed, and kept, since one query is simulated many times.
class StepGraphs {
 public:
  explicit StepGraphs(ModelStep step) : step_(std::move(step)) {}

  const ModelStep& step() const { return step_; }

  /// The graph after the passes that no choice of a fusion changes.
  const graphs::Graph& placed(const Sampling& sampling, Algorithm algorithm) const;
  /// The part of the shortest such graph that the query's focus can change.
  const graphs::Graph& narrowed(const Query& query) const;
  /// The whole step, placed on one rank.
  graphs::Graph unsharded(bool has_halves) const;

  /// The places where the step may overlap.
  const std::vector<Choice>& choices(const Query& query) const;
  /// The peak on each pipeline rank, in the schedule which the query asks for, or else in the overlapped one.
  std::vector<graphs::Memory> memory_by_rank(const Query& query) const;
  /// That of the fullest rank.
  graphs::Memory memory(const Query& query) const;
  /// The FLOPs of the matrices and of attention on all devices. Recomputation and padding do not count.
  double flops() const;

 private:
  graphs::Graph after_first_passes(graphs::Graph graph, Algorithm algorithm) const;

  ModelStep step_;
  mutable std::recursive_mutex mutex_;
  mutable std::map<std::pair<Sampling, Algorithm>, graphs::Graph> placed_;
  mutable std::map<std::pair<std::string, Algorithm>, graphs::Graph> narrowed_;
  mutable std::optional<std::vector<Choice>> choices_;
};

/// What a query of the op `model` asks for.
inline const StepGraphs& graphs_in(const Query& query) {
  return *query.options.get<std::shared_ptr<const StepGraphs>>();
}
inline const ModelStep& step_in(const Query& query) { return graphs_in(query).step(); }
inline void set_step(Query& query, ModelStep step) {
  query.options.get<std::shared_ptr<const StepGraphs>>() = std::make_shared<const StepGraphs>(std::move(step));
}

// The schedules that hide one op's communication behind other ops.
inline constexpr const char* two_batch = "two-batch";
inline constexpr const char* dual_batch = "dual-batch";
inline constexpr const char* single_batch = "single-batch";
inline constexpr const char* split_batch = "split-batch";

/// The step with the query's choices, or if `overlaps` is false with the first option of each.
Schedule step_schedule(const Query& query, bool overlaps);

}  // namespace fusesim
