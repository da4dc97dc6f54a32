#pragma once

#include "fusesim/calibration/fit/validate.hpp"
#include "fusesim/calibration/health/health.hpp"
#include "fusesim/calibration/next_benchmark.hpp"

namespace fusesim {

struct CalibrationRequest {
  std::vector<std::string> inputs;    ///< Files and folders.
  std::string base;                   ///< The system to start from. If empty, the inputs' device picks it.
  std::string name;                   ///< The name of the calibrated system.
  std::vector<std::string> settings;  ///< The overrides that are applied to the base first.
  std::function<void(const std::string&)> progress;
  LogHints hints;
};

/// A measurement beside its predictions.
struct FittedRow {
  Locus locus;
  size_t file = 0;
  bool is_outlier = false;
  Comparison before;
  Comparison after;
  std::optional<Comparison> left_out;
};

/// How one model fared. Outliers count in every score.
struct ModelReport {
  std::string name;
  Scores before;
  Scores after;  ///< The scores on the rows that the model was fitted on.
  /// The cross-validation scores, by what was held out: "sizes", "sources". Empty if there are too few rows to hold any
  /// out.
  std::map<std::string, Scores> left_out;
  std::string size_name;
  bool has_curves = false;
  std::vector<FittedRow> rows;
};

struct FileReport {
  std::string path;
  std::string format;
  int rows = 0;
  int used = 0;
  std::optional<Errors> left_out;
};

struct Change {
  std::string key;
  std::string before;
  std::string after;
  std::optional<double> factor;  ///< `after` / `before`. None if the base's value is 0, unlimited or a choice.
};

struct Calibration {
  System base;  ///< The base system, with the settings applied.
  System system;
  Health health;
  std::vector<FileReport> files;
  std::vector<Change> changes;
  std::vector<ModelReport> models;
  std::vector<NextBenchmark> next;    ///< The benchmarks to run next, the most helpful first.
  std::vector<std::string> warnings;  ///< Files and rows that were set aside, and why.
};

/// Fits each model that the inputs have rows for, and cross-validates it. All else keeps the base's value and basis.
Calibration calibrate(const CalibrationRequest& request, Catalog& catalog, engine::Worker& worker);

}  // namespace fusesim
