#pragma once

#include <optional>
#include <span>
#include <string>

#include "fusesim/base/units.hpp"

namespace fusesim {

/// A prediction beside its measurement.
struct Comparison {
  std::string source;
  Seconds predicted{};
  Seconds measured{};
  std::optional<double> predicted_speedup;
  std::optional<double> measured_speedup;
  double stake = 1;  ///< Of the predicted speed-up.
  /// Whether the prediction's intervals hold the measurement, where they were asked for.
  std::optional<bool> holds_time;
  std::optional<bool> holds_speedup;
  double speedup_spread = 0;
  Seconds computation{};  ///< Of the predicted `serial`.

  /// |predicted / measured - 1|; against a time of zero, the prediction in microseconds.
  double time_error() const;
};

struct Errors {
  double median = 0;
  double p90 = 0;
  double worst = 0;
};

/// Errors as fractions. Each source weighs the same.
struct Score {
  int rows = 0;
  Errors time;
  std::optional<Errors> speedup;
  int right_verdicts = 0;            ///< Prediction and measurement agree on gain or loss,
  int verdicts = 0;                  ///< of the rows that measured more than 3% of either.
  std::optional<double> times_held;  ///< The share of rows that lie within their interval.
  std::optional<double> speedups_held;
  std::optional<double> speedup_width;  ///< The median of those intervals' upper ends over their lower.
};

Score score(std::span<const Comparison> comparisons);

/// The value that |ln(predicted / measured time)| stays below on 80% of the rows.
double spread_of(std::span<const Comparison> comparisons);
/// The same for speed-ups, over their stake.
double speedup_spread_of(std::span<const Comparison> comparisons);

}  // namespace fusesim
