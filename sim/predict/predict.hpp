#pragma once

#include <cmath>

#include "fusesim/models/ops/query.hpp"
#include "fusesim/models/routing/routing.hpp"
#include "fusesim/sim/engine/simulation.hpp"
#include "fusesim/sim/predict/choices.hpp"
#include "fusesim/sim/predict/evidence.hpp"
#include "fusesim/traces/timeline.hpp"

namespace fusesim {

/// A speed-up as the product of two.
struct GainSplit {
  Seconds collective{};      ///< The schedule's own communication, with nothing to compute.
  double by_collective = 1;  ///< What that would gain in place of the serial one, with no overlap.
  double by_overlap = 1;
};

struct ScheduleResult {
  const ScheduleKind* kind = nullptr;
  std::vector<std::pair<std::string, std::string>> knobs;
  int simulated_ranks = 0;  ///< Fewer than the query has, if it was folded.
  Seconds time{};
  Seconds low{};  ///< With `high`, an 80% interval.
  Seconds high{};
  double speedup = 1;
  double speedup_spread = 0;
  Seconds exposed{};  ///< Communication that no computation hides, on the slowest rank: that which ends last, or with
                      ///< routing or a straggler computes longest.
  std::optional<GainSplit> split;  ///< Only `predict` finds it.
  Bound bound = Bound::compute;
  Evidence evidence = Evidence::unvalidated;
  std::vector<std::pair<Section, Seconds>> sections;
  RankTimeline timeline;  ///< Of that rank.

  /// An 80% interval.
  double least_speedup() const { return speedup * std::exp(-speedup_spread); }
  double most_speedup() const { return speedup * std::exp(speedup_spread); }
};

/// Why an overlapped schedule takes longer than perfect overlap. The parts add up to the difference.
struct Losses {
  size_t schedule = 0;
  Seconds launches{};
  Seconds memory{};
  Seconds power{};
  Seconds sms{};
  Seconds waves{};
  /// What is left: the first and last piece, which nothing hides. Negative where the schedule moves its data faster
  /// than the serial collective does.
  Seconds pipeline{};
};

/// What the routing of tokens costs the chosen schedule.
struct RoutingEffects {
  Imbalance imbalance;
  std::optional<Seconds> if_balanced;
  std::optional<Seconds> with_copies;  ///< Of the busiest experts, in one more place on every rank.
  int copies = 0;
};

struct Prediction {
  Query query;                            ///< With its anchors applied.
  std::vector<ScheduleResult> schedules;  ///< `serial` comes first.
  size_t chosen = 0;                      ///< The one asked for, or else the fastest.
  Seconds gemm{};  ///< The two parts of `serial`; for a composite op, all its kernels and the rest.
  Seconds communication{};
  std::vector<std::pair<const ScheduleKind*, std::string>> left_out;  ///< As too large to simulate, with the cause.
  std::optional<Losses> losses;  ///< Of the overlapped schedule that was asked for or is fastest.
  std::optional<RoutingEffects> routing;
  std::vector<ChoiceGain> choices;
  std::string advice;
  std::vector<std::string> warnings;

  Seconds perfect() const { return std::max(gemm, communication); }
  /// The time that a schedule saves, as a share of the serial one's communication.
  double hidden_share(const ScheduleResult& result) const {
    return communication > Seconds{} ? (schedules.front().time - result.time) / communication : 0;
  }
};

Prediction predict(const Query& query, engine::Worker& worker);

// These take a query that is `prepared`.

/// A prediction's table alone, without its splits, losses, routing and advice. `kinds` begins with `serial`.
Prediction compare(const Query& query, const std::vector<const ScheduleKind*>& kinds, engine::Worker& worker);

engine::Lowered lower(const Query& query, const ScheduleKind& kind, SimulationOptions options = {});
Simulation simulate(const Query& query, const ScheduleKind& kind, engine::Worker& worker,
                    SimulationOptions options = {}, const Simulation* similar = nullptr);

// These prepare it.

/// Only the time of one schedule, for those who need many.
Seconds predict_time(const Query& query, const ScheduleKind& kind, engine::Worker& worker);

/// The time of `serial`, and of its kernels alone.
std::pair<Seconds, Seconds> predict_serial(const Query& query, engine::Worker& worker);

/// All that `predict` warns of, for what `compare` made of the query that was `asked`.
std::vector<std::string> warnings_of(const Query& asked, const Prediction& prediction, engine::Worker& worker);

/// The chosen schedule on all ranks; past 64 of them, on those that stand for the rest.
Timeline predicted_timeline(const Prediction& prediction, engine::Worker& worker);
/// The same for any schedule, on a prediction's query.
Timeline predicted_timeline(const Query& query, const ScheduleKind& kind, engine::Worker& worker);

}  // namespace fusesim
