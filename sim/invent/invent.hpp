#pragma once

#include "fusesim/models/own/own_schedule.hpp"
#include "fusesim/sim/study/tune.hpp"

namespace fusesim {

/// A design is written for every rank, which past this many leaves no budget to search.
inline constexpr int most_ranks_to_invent = 72;
/// Repeats of one measurement differ by about this much, so nobody could confirm a smaller gain.
inline constexpr double least_sure_gain = 0.01;

/// The tuned shipped schedule's time over a design's, minus 1.
struct InventedGain {
  double expected = 0;  ///< On the system as it is.
  /// These bound the middle 80% of the draws of the system's constants.
  double low = 0;
  double high = 0;
};

/// One decision of a design.
struct Reason {
  std::string decision;
  std::string value;
  /// The share by which the time grows if only this is undone. It is empty if the other decisions need this one.
  std::optional<double> loss_if_undone;
};

/// A design that has passed `check`.
struct Invented {
  OwnSchedule schedule;
  std::shared_ptr<const ScheduleKind> kind;  ///< `result` points to it.
  ScheduleResult result;
  InventedGain gain;
  std::vector<Reason> reasons;  ///< The weightiest comes first.
  std::vector<int64_t> chunks;  ///< The rows of a shard, or the columns, in each GEMM step.
  bool by_columns = false;
  std::vector<std::string> pseudocode;
};

struct Invention {
  Tuning shipped;
  std::optional<Invented> best;  ///< It is empty if no design could be timed.
  bool wins = false;             ///< Whether `best` keeps `least_sure_gain` at the low end of its gain.
  int designs = 0;
  int simulations = 0;
  int draws = 0;
  bool was_cut_short = false;  ///< The budget ended the search.

  /// The best design if it wins, or else the tuned shipped schedule as a schedule of one step.
  OwnSchedule winner() const;
};

/// Tunes the shipped schedules of a GEMM with a collective, and then searches for a better schedule than theirs.
Invention invent_schedule(const std::string& op, const Flags& flags, bool exhaustive, Catalog& catalog,
                          engine::Worker& worker);

}  // namespace fusesim
