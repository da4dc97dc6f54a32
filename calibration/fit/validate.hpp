#pragma once

#include "fusesim/calibration/fit/model_fit.hpp"
#include "fusesim/calibration/logs/inputs.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim {

/// Predicts what was observed, as `predict` would: the row's schedule, or else the fastest.
Comparison compare(const Observation& observation, engine::Worker& worker);

/// Notes in `row` whether the intervals of that prediction hold the measurement.
void test_intervals(const Query& query, const ScheduleKind& kind, Comparison& row);

/// A score, and one for each source if there are several.
struct Scores {
  Score all;
  std::map<std::string, Score> by_source;
};

Scores scores_of(std::span<const Comparison> comparisons);

struct Validation {
  std::vector<Measurement> measurements;
  std::vector<Comparison> comparisons;  ///< One for each measurement.
  Scores scores;

  /// Measured over predicted time, as the median of the third of the rows that are predicted to be the shortest, or the
  /// longest. The first tells of latencies, and the second of rates.
  double slowness(bool of_longest) const;
};

/// With a `system`, every row is predicted on that one.
Validation validate(MeasurementFile file, const std::optional<std::string>& system, Catalog& catalog,
                    engine::Worker& worker);

}  // namespace fusesim
