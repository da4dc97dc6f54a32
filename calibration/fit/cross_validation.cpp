#include "fusesim/calibration/fit/cross_validation.hpp"

#include <algorithm>
#include <cmath>

#include "fusesim/base/parallel.hpp"
#include "fusesim/base/statistics.hpp"
#include "fusesim/models/system/coverage.hpp"
#include "fusesim/sim/predict/evidence.hpp"

namespace fusesim {
namespace {

/// The spread that is assumed when too few rows could be held out to measure the error.
constexpr double untested_spread = 0.15;
/// A row with no neighbours to compare with is an outlier only if it is off by enough to suggest a wrong unit.
constexpr double lone_outlier_factor = 8;

template <typename Keeps>
Observations rows_kept(const Observations& rows, const Keeps& keeps) {
  Observations kept;
  for (size_t index = 0; index < rows.size(); ++index) {
    if (keeps(index)) kept.push_back(rows[index]);
  }
  return kept;
}

std::vector<bool> find_outliers(const Model& model, const System& fitted, const Observations& rows) {
  struct Point {
    double size;
    double residual;
    size_t index;
  };
  std::map<std::tuple<size_t, std::string, std::string>, std::vector<Point>> curves;
  for (size_t index = 0; index < rows.size(); ++index) {
    const auto [plot, curve, size] = model.locate(*rows[index]);
    const Comparison result = model.compare(fitted, *rows[index]);
    curves[{rows[index]->file, plot, curve}].push_back({size, std::log(result.predicted / result.measured), index});
  }
  constexpr size_t window = 5;
  std::vector<bool> outliers(rows.size());
  for (auto& [name, points] : curves) {
    std::ranges::stable_sort(points, {}, &Point::size);
    const size_t count = std::min(window, points.size());
    const double limit = std::log(count < 3 ? lone_outlier_factor : model.outlier_factor);
    for (size_t at = 0; at < points.size(); ++at) {
      if (std::abs(points[at].residual) <= limit) continue;
      std::vector<Sample> around;
      for (const Point& point :
           std::span(points).subspan(std::min(at - std::min(at, window / 2), points.size() - count), count)) {
        around.push_back({point.residual});
      }
      outliers[points[at].index] = count < 3 || std::abs(points[at].residual - quantile(around, 0.5)) > limit;
    }
  }
  return outliers;
}

/// Deals the keys out to the folds in their order, so that each fold spans the whole range.
std::vector<size_t> deal_folds(const Observations& rows, const Split& split) {
  std::map<std::vector<int64_t>, size_t> folds;
  for (const Observation* row : rows) folds[split.key(*row)];
  size_t next = 0;
  for (auto& [key, fold] : folds) fold = next++ % split.most_folds;
  std::vector<size_t> fold_of;
  for (const Observation* row : rows) fold_of.push_back(folds[split.key(*row)]);
  return fold_of;
}

struct Covered {
  Coverage coverage;
  std::vector<Comparison> near;
  std::vector<Comparison> far;
};

void widen(Coverage& coverage, const Coverage& point) {
  for (const auto& [name, own] : point.ranges) {
    auto& range = coverage.ranges.try_emplace(name, own).first->second;
    range = {std::min(range.first, own.first), std::max(range.second, own.second)};
  }
  coverage.rank_counts.insert(point.rank_counts.begin(), point.rank_counts.end());
  ++coverage.rows;
}

/// The spread of one subject's rows. With too few rows, it is at least the spread of the whole model.
double spread_for(const std::vector<Comparison>& own, double model_spread,
                  double (*spread)(std::span<const Comparison>)) {
  return std::round(1000 * std::max(spread(own), own.size() >= fewest_rows_for_a_spread ? 0 : model_spread)) / 1000;
}

}  // namespace

std::vector<bool> fit_without_outliers(const Model& model, System& system, const Observations& rows) {
  const System base = system;
  model.fit(system, rows);
  if (model.outlier_factor == 0) return std::vector<bool>(rows.size());
  std::vector<bool> outliers = find_outliers(model, system, rows);
  const Observations kept = rows_kept(rows, [&](size_t index) { return !outliers[index]; });
  // If most rows are outliers, the fault is the model's, so no row is dropped.
  if (kept.size() == rows.size() || kept.size() <= rows.size() / 2) return std::vector<bool>(rows.size());
  system = base;
  model.fit(system, kept);
  return outliers;
}

std::vector<Comparison> cross_validate(const Model& model, const Split& split, const System& base,
                                       const Observations& rows, const std::vector<bool>& outliers) {
  const std::vector<size_t> fold_of = deal_folds(rows, split);
  const size_t folds = *std::ranges::max_element(fold_of) + 1;
  if (folds == 1) return {};
  std::vector<Comparison> results(rows.size());
  const auto predict_fold = [&](size_t fold) {
    System system = base;
    const Observations kept = rows_kept(rows, [&](size_t index) { return fold_of[index] != fold && !outliers[index]; });
    if (!kept.empty()) model.fit(system, kept);
    for (size_t index = 0; index < rows.size(); ++index) {
      if (fold_of[index] == fold) results[index] = model.compare(system, *rows[index]);
    }
  };
  for_each_on_cores(model.is_reentrant ? folds : 0, "folds", predict_fold);
  for (size_t fold = 0; fold < folds && !model.is_reentrant; ++fold) predict_fold(fold);
  return results;
}

void record_coverage(System& system, const Observations& rows, const std::vector<Comparison>& near,
                     const std::vector<Comparison>& far) {
  std::vector<Covered> subjects;
  for (size_t index = 0; index < rows.size(); ++index) {
    const Query& query = rows[index]->query;
    const Coverage point =
        coverage_of(query, query.schedule != nullptr ? *query.schedule : query.op->schedules.front());
    auto subject =
        std::ranges::find_if(subjects, [&](const Covered& known) { return same_subject(known.coverage, point); });
    if (subject == subjects.end()) subject = subjects.insert(subject, {point});
    // The system's own figures are not final before all models are fitted.
    if (point.system != system.name && subject->coverage.figures.empty())
      subject->coverage.figures = figures_behind(*query.plain_system, point);
    widen(subject->coverage, point);
    if (!query.has_one_schedule() && !query.op->embeds_ops() && !query.op->step_of && !rows[index]->source.empty())
      subject->coverage.sources.insert(rows[index]->source);
    if (!near.empty()) subject->near.push_back(near[index]);
    if (!far.empty()) subject->far.push_back(far[index]);
  }
  const bool is_tested = near.size() >= fewest_rows_for_a_spread;
  const double overall = std::max(spread_of(near), is_tested ? 0 : untested_spread);
  for (Covered& subject : subjects) {
    Coverage& coverage = subject.coverage;
    coverage.spread = spread_for(subject.near, overall, spread_of);
    // When its only rank count is held out, a subject is predicted by the base, which says nothing about this fit.
    if (coverage.rank_counts.size() > 1) coverage.far_spread = spread_for(subject.far, spread_of(far), spread_of);
    if (is_tested) coverage.speedup_spread = spread_for(subject.near, speedup_spread_of(near), speedup_spread_of);
    std::erase_if(system.coverage, [&](const Coverage& old) { return same_subject(old, coverage); });
    system.coverage.push_back(coverage);
  }
}

}  // namespace fusesim
