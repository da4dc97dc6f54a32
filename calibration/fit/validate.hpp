#pragma once

#include "fusesim/calibration/fit/model_fit.hpp"
#include "fusesim/calibration/logs/inputs.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim {

/// Predicts what was observed, as `predict` would: the row's schedule, or else the fastest.
Comparison compare(const Observation& observation, engine::Worker& worker);

/// Records in `row` whether the prediction's intervals contain the measurement.
void test_intervals(const Query& query, const ScheduleKind& kind, Comparison& row);

/// The overall score, and one for each source if there are several.
struct Scores {
  Score all;
  std::map<std::string, Score> by_source;
  std::map<std::string, Score> of_serving;  ///< By "aggregated", "disaggregated" and "first token".
};

Scores scores_of(std::span<const Comparison> comparisons);

struct Validation {
  std::vector<Measurement> measurements;
  std::vector<Comparison> comparisons;  ///< One comparison for each measurement.
  Scores scores;

  /// The median of measured / predicted time over the third of the rows with the shortest predictions, or the longest.
  /// The shortest rows reflect latencies, and the longest reflect rates.
  double slowness(bool takes_longest) const;
};

/// Predicts and scores the file's rows. If `system` is given, every row is predicted on it.
Validation validate(MeasurementFile file, const std::optional<std::string>& system, Catalog& catalog,
                    engine::Worker& worker);

}  // namespace fusesim
