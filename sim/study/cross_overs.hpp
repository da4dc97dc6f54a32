#pragma once

#include "fusesim/sim/study/curves.hpp"
#include "fusesim/sim/study/figure_table.hpp"

// Where each schedule, and each collective algorithm, is the fastest along a sweep's main axis, and where it is not.

namespace fusesim {

/// A contender's speed over that of its fastest rival, with an 80% interval.
struct Margin {
  std::string rival;
  double ratio = 1;
  double low = 1;
  double high = 1;
};

/// Neighbouring values of the main axis at which a contender fares alike.
struct Stretch {
  enum class Outcome : uint8_t { wins, ties, loses };

  Outcome outcome = Outcome::wins;
  size_t first = 0;  ///< This, `last` and `widest_at` are places on the main axis.
  size_t last = 0;
  size_t widest_at = 0;
  Margin widest;
};

struct Standing {
  std::string curve;  ///< The values on the other axes.
  std::string among;  ///< "schedule" or "algorithm".
  std::string name;
  std::vector<Stretch> stretches;
};

/// Sets a row against another. Schedules of one point share the error of its serial time, so only their speed-ups'
/// intervals count. The two errors are taken as independent.
Margin margin_of(const SweepRow& row, const SweepRow& rival, bool share_a_point);

/// The standings of the schedules on each curve, and of the algorithms, each with its fastest schedule.
std::vector<Standing> find_cross_overs(const Study& study, std::span<const Point> points);

/// A table of the algorithms and one of the schedules, where there are any, with a row for each standing.
std::vector<AlignedTable> cross_over_tables(const Study& study, std::span<const Standing> standings);

Json cross_overs_json(const Study& study, std::span<const Standing> standings);

}  // namespace fusesim
