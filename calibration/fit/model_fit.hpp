#pragma once

#include "fusesim/calibration/fit/least_squares.hpp"
#include "fusesim/calibration/fit/score.hpp"
#include "fusesim/calibration/logs/measurements.hpp"

namespace fusesim {

/// A measurement with its query parsed.
struct Observation {
  Query query;
  Seconds time{};
  std::optional<Seconds> serial;
  std::string source;
  std::string place;
  size_t file = 0;  ///< The index of its file among the inputs.
  std::optional<Seconds> first_token{};
  std::shared_ptr<const LoggedRun> run{};
};

using Observations = std::vector<const Observation*>;

/// One way in which cross-validation holds observations back.
struct Split {
  std::string name;  ///< "(N, K) families"
  /// Observations with the same key are held back together.
  std::function<std::vector<int64_t>(const Observation&)> key;
  size_t most_folds = 5;
};

/// One part of a system that is fitted on its own kind of measurements.
struct Model {
  std::string name;
  /// The first split tests near the data. A second one, if any, tests further from it.
  std::vector<Split> splits;
  std::function<void(System&, const Observations&)> fit;
  std::function<Comparison(const System&, const Observation&)> compare;
  std::function<Locus(const Observation&)> locate;
  std::string size_name;
  /// A row that is off the fit by this factor, unlike its neighbours on a curve, is an outlier. 0 means that the
  /// model's rows form no curves.
  double outlier_factor = 0;
  bool is_reentrant = true;
  bool is_evidence = true;  ///< Whether the rows count as evidence for similar queries.
};

/// The library's GEMM for one family of dtypes: the figures of its tile model, then a correction over M, N and K.
/// All families share the device's peaks, so only one family may move them.
Model gemm_model(DType family, bool may_move_peaks);

/// Collectives, by their closed forms: the wires, the figures of each mover, then the library's corrections.
Model collective_model();

/// Kernels that an op times alone on one device: the group's figures, then its correction.
Model kernel_model(const FitGroup& group);

/// The four kernels of DeepEP, or of MORI or Ascend's libraries in its place.
Model exchange_model();

// Helpers that the models share.

using Predictor = std::function<Seconds(const System&, const Query&)>;

// These three call the `fitting` hooks of each observation's op.
Predictor by_closed_forms(const Observations& observations);
Comparison compare_closed_form(const System& system, const Observation& row);
Locus locate_by_op(const Observation& row);

/// Weights that make every source count the same.
std::vector<double> source_weights(const Observations& observations);

/// About `count` of the observations, the same ones every time.
Observations sample_of(const Observations& all, size_t count);

void fit_times(System& system, const std::vector<FreeFigure>& figures, const Observations& observations,
               const Predictor& predict);

/// The mean of |ln(predicted / measured)|, in which no row counts for more than 1.
double mean_error(const System& system, const Observations& observations, const Predictor& predict);

/// Moves a figure to the best of `least`, its doublings up to `most`, and its present value. A fit that starts there
/// does not depend on how far off the base was.
void scan(System& system, const FreeFigure& figure, const Observations& observations, const Predictor& predict);

/// Whether a fit of a few hardware figures has so small a mean error that it is preferred to the full model's fit.
constexpr bool is_plain_cause(double error, double error_of_full_fit) {
  return error < std::min(0.015, 1.15 * error_of_full_fit + 0.001);
}
inline constexpr size_t fewest_rows_for_a_plain_cause = 8;

}  // namespace fusesim
