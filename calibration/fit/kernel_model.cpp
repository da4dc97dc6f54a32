#include <cmath>

#include "fusesim/calibration/fit/correction_fit.hpp"
#include "fusesim/calibration/fit/model_fit.hpp"

namespace fusesim {
namespace {

void fit_kernels(System& system, const Observations& rows, const FitGroup& group) {
  const Observations sample = sample_of(rows, group.most_rows);
  fit_times(system, group.figures, sample, by_closed_forms(sample));
  if (group.correction.empty()) return;
  std::vector<Miss> misses;
  for (const Observation* row : rows) {
    const auto point = row->query.op->fitting.correction_point(row->query);
    misses.push_back({{point.begin(), point.end()}, std::log(row->time / compare_closed_form(system, *row).predicted)});
  }
  constexpr double smoothing = 0.3;
  refine_correction(system, group.correction, misses, std::array{smoothing, smoothing, smoothing});
}

}  // namespace

Model kernel_model(const FitGroup& group) {
  constexpr double outlier_factor = 4;
  return {
      .name = group.name,
      .splits = {{group.held_back, [](const Observation& row) { return row.query.op->fitting.fold_key(row.query); }}},
      .fit = [group](System& system, const Observations& rows) { fit_kernels(system, rows, group); },
      .compare = compare_closed_form,
      .locate = locate_by_op,
      .size_name = group.size_name,
      .outlier_factor = outlier_factor};
}

}  // namespace fusesim
