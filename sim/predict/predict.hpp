#pragma once

#include <cmath>

#include "fusesim/models/ops/query.hpp"
#include "fusesim/models/routing/routing.hpp"
#include "fusesim/sim/engine/simulation.hpp"
#include "fusesim/sim/predict/choices.hpp"
#include "fusesim/sim/predict/evidence.hpp"
#include "fusesim/sim/predict/time_split.hpp"
#include "fusesim/traces/timeline.hpp"

namespace fusesim {

/// A speed-up split into two factors: a faster collective, and overlap.
struct GainSplit {
  Seconds collective{};      ///< The schedule's own communication, with nothing to compute.
  double by_collective = 1;  ///< The speed-up if that replaced the serial collective, with no overlap.
  double by_overlap = 1;
  std::optional<double> by_even_work;  ///< A third factor, for an op whose `serial` has unequal work.
};

struct ScheduleResult {
  const ScheduleKind* kind = nullptr;
  std::vector<std::pair<std::string, std::string>> knobs;
  int simulated_ranks = 0;  ///< The ranks simulated; fewer than the query has if it was folded.
  Seconds time{};
  Seconds bubble{};  ///< The part of the time in which a pipeline's busiest stage waits for the others.
  Seconds low{};     ///< `low` and `high` bound the time's 80% interval.
  Seconds high{};
  double speedup = 1;
  double speedup_spread = 0;
  /// The communication that no computation hides, on the slowest rank. That is the rank that ends last or, with routing
  /// or a straggler, the rank that computes longest.
  Seconds exposed{};
  std::optional<GainSplit> split;  ///< Only `predict` sets this.
  Bound bound = Bound::compute;
  Evidence evidence = Evidence::unvalidated;
  std::vector<std::pair<Section, Seconds>> sections;
  TimeSplit time_split;   ///< Only an op with a job has one.
  RankTimeline timeline;  ///< The timeline of the slowest rank.

  /// The ends of the speed-up's 80% interval.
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
  /// The remainder: the first and last piece, which nothing hides. It is negative if the schedule moves its data faster
  /// than the serial collective does.
  Seconds pipeline{};
};

/// What the routing of tokens costs the chosen schedule.
struct RoutingEffects {
  Imbalance imbalance;
  std::optional<Seconds> if_balanced;
  /// The time with replicas of the busiest experts, in one more slot on every rank.
  std::optional<Seconds> with_copies;
  int copies = 0;
};

/// The time if the shorter of computation and communication were all hidden. A bubble shrinks with the stages' work.
inline Seconds perfect_time(Seconds computation, Seconds communication, Seconds bubble) {
  const Seconds longer = std::max(computation, communication);
  return bubble > Seconds{} ? longer * (1 + bubble / (computation + communication)) : longer;
}

struct Prediction {
  Query query;                            ///< The query, with its anchors applied.
  std::vector<ScheduleResult> schedules;  ///< `serial` comes first.
  size_t chosen = 0;                      ///< The index of the schedule asked for, or else of the fastest.
  /// `gemm` and `communication` are the two parts of `serial`. For a composite op they are all its kernels, and the
  /// rest apart from a pipeline's bubble and the wait for a serving engine's host.
  Seconds gemm{};
  Seconds communication{};
  Seconds bubble{};
  Seconds host{};
  /// The schedules that were too large to simulate, or declined the shape, each with the cause.
  std::vector<std::pair<const ScheduleKind*, std::string>> left_out;
  std::optional<Losses> losses;  ///< The losses of the overlapped schedule that was asked for or is fastest.
  std::optional<RoutingEffects> routing;
  std::vector<ChoiceGain> choices;
  std::string advice;
  std::vector<std::string> warnings;

  Seconds perfect() const { return perfect_time(gemm, communication, bubble) + host; }
  /// The time that a schedule saves, as a share of the serial one's communication.
  double hidden_share(const ScheduleResult& result) const {
    return communication > Seconds{} ? (schedules.front().time - result.time) / communication : 0;
  }
};

Prediction predict(const Query& query, engine::Worker& worker);
/// The same, but Ctrl-C leaves out the schedules and explanations that are not yet done.
Prediction predict_until_cut_short(const Query& query, engine::Worker& worker);

// The next three functions take a query that is already `prepared`.

/// A prediction's table alone, without its splits, losses, routing and advice. `kinds` begins with `serial`.
Prediction compare(const Query& query, const std::vector<const ScheduleKind*>& kinds, engine::Worker& worker);

engine::Lowered lower(const Query& query, const ScheduleKind& kind, SimulationOptions options = {});
Simulation simulate(const Query& query, const ScheduleKind& kind, engine::Worker& worker,
                    SimulationOptions options = {}, const Simulation* similar = nullptr);

// The next two functions prepare the query themselves.

/// The time of one schedule and nothing else, for callers that need many.
Seconds predict_time(const Query& query, const ScheduleKind& kind, engine::Worker& worker);

/// The time of `serial`, and of its kernels alone.
std::pair<Seconds, Seconds> predict_serial(const Query& query, engine::Worker& worker);

/// All the warnings that `predict` would give, for a prediction that `compare` made from the query `asked`.
std::vector<std::string> warnings_of(const Query& asked, const Prediction& prediction, engine::Worker& worker);

/// The chosen schedule's timeline on all ranks. Past 64 ranks, it has only the ranks that stand for the rest. A
/// model's has the ranks that its prediction simulated, and its title says what was left out to keep it small.
Timeline predicted_timeline(const Prediction& prediction, engine::Worker& worker);
/// The timeline of any schedule, on a prediction's query.
Timeline predicted_timeline(const Query& query, const ScheduleKind& kind, engine::Worker& worker);

}  // namespace fusesim
