#pragma once

#include <optional>
#include <span>
#include <string>

#include "fusesim/base/units.hpp"

namespace fusesim {

/// What a deployment's comparison has besides the time a token.
struct ServedComparison {
  bool is_disaggregated = false;
  Seconds predicted_first_token{};
  std::optional<Seconds> measured_first_token;
  std::optional<bool> holds_first_token{};
};

/// A prediction beside its measurement.
struct Comparison {
  std::string source;
  Seconds predicted{};
  Seconds measured{};
  std::optional<double> predicted_speedup;
  std::optional<double> measured_speedup;
  double stake = 1;  ///< The `stake_of` the predicted speed-up.
  /// Whether the prediction's intervals hold the measurement, where they were asked for.
  std::optional<bool> holds_time;
  std::optional<bool> holds_speedup;
  double speedup_spread = 0;
  Seconds computation{};  ///< The kernels' time in the predicted `serial` schedule.
  std::optional<ServedComparison> served{};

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
  int right_verdicts = 0;            ///< The verdicts on which prediction and measurement agree: gain or loss.
  int verdicts = 0;                  ///< The rows that measured a gain or loss of more than 3%.
  std::optional<double> times_held;  ///< The share of rows that lie within their interval.
  std::optional<double> speedups_held;
  std::optional<double> speedup_width;  ///< The median ratio of a speed-up interval's upper end to its lower.
};

/// The comparisons of the times to the first token, of the rows that measured one.
std::vector<Comparison> first_tokens_of(std::span<const Comparison> comparisons);

Score score(std::span<const Comparison> comparisons);

/// The value that |ln(predicted / measured time)| stays below on 80% of the rows.
double spread_of(std::span<const Comparison> comparisons);
/// The value that |ln(predicted / measured speed-up)|, divided by its stake, stays below on 80% of the rows.
double speedup_spread_of(std::span<const Comparison> comparisons);

}  // namespace fusesim
