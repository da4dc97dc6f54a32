#include "fusesim/calibration/fit/model_fit.hpp"

#include <cmath>
#include <random>

#include "fusesim/base/statistics.hpp"
#include "fusesim/models/system/figures.hpp"

namespace fusesim {

Predictor by_closed_forms(const Observations& observations) {
  std::map<const Query*, ClosedForm> forms;
  for (const Observation* row : observations) forms[&row->query] = row->query.op->fitting.closed_form(row->query);
  return [forms = std::move(forms)](const System& system, const Query& query) { return forms.at(&query)(system); };
}

Comparison compare_closed_form(const System& system, const Observation& row) {
  return {row.source, row.query.op->fitting.closed_form(row.query)(system), row.time};
}

Locus locate_by_op(const Observation& row) { return row.query.op->fitting.locate(row.query); }

std::vector<double> source_weights(const Observations& observations) {
  std::vector<std::string> sources;
  for (const Observation* row : observations) sources.push_back(row->source);
  return equal_group_weights(sources);
}

Observations sample_of(const Observations& all, size_t count) {
  // The sample is drawn by hand, since the standard distributions differ between C++ libraries.
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): a fit must be repeatable.
  Observations sample;
  for (const Observation* observation : all) {
    if (random() % all.size() < count) sample.push_back(observation);
  }
  return sample;
}

void fit_times(System& system, const std::vector<FreeFigure>& figures, const Observations& observations,
               const Predictor& predict) {
  const Residuals residuals = [&](const System& trial) {
    std::vector<double> errors;
    errors.reserve(observations.size());
    for (const Observation* row : observations) errors.push_back(std::log(predict(trial, row->query) / row->time));
    return errors;
  };
  fit_figures(system, figures, residuals, source_weights(observations));
}

double mean_error(const System& system, const Observations& observations, const Predictor& predict) {
  double sum = 0;
  for (const Observation* row : observations)
    sum += std::min(std::abs(std::log(predict(system, row->query) / row->time)), 1.0);
  return sum / static_cast<double>(observations.size());
}

void scan(System& system, const FreeFigure& figure, const Observations& observations, const Predictor& predict) {
  const Figure& field = find_figure(figure.key);
  const double present = field.get(system);
  const double present_error = mean_error(system, observations, predict);
  std::vector<double> errors;
  for (int doublings = 0; std::ldexp(figure.least, doublings) <= figure.most; ++doublings) {
    field.set(system, std::ldexp(figure.least, doublings));
    errors.push_back(mean_error(system, observations, predict));
  }
  // If the rows hardly depend on the figure, it keeps the base's value. If they only bound it, it takes the bound.
  constexpr double clearly_better = 0.9;
  const double least_error = std::ranges::min(errors);
  if (least_error >= clearly_better * present_error) return field.set(system, present);
  const auto first_best = std::ranges::find_if(errors, [&](double error) { return error <= 1.01 * least_error; });
  field.set(system, std::ldexp(figure.least, static_cast<int>(first_best - errors.begin())));
  system.basis[figure.key] = Basis::measured;
}

}  // namespace fusesim
