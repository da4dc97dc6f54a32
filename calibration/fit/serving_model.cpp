#include "fusesim/calibration/fit/serving_model.hpp"

#include <fmt/core.h>

#include <cmath>

#include "fusesim/calibration/fit/response.hpp"
#include "fusesim/calibration/fit/validate.hpp"
#include "fusesim/sim/serve/serve.hpp"

namespace fusesim {
namespace {

/// A time to the first token scatters about three times as widely as a time a token, so its error counts for less.
constexpr double weight_of_a_first_token = 0.3;

const Deployment& deployment_of(const Observation& row) { return row.query.options.get<Deployment>(); }

std::vector<FreeFigure> engine_figures_of(std::span<const char* const> engines) {
  std::vector<FreeFigure> figures{
      {"engine.request", 1e-3, 0.5}, {"engine.admission", 1e-4, 0.1}, {"engine.startup_share", 0.2, 1.5}};
  for (const char* engine : engines) {
    figures.push_back({fmt::format("engine.{}.step", engine), 20e-6, 10e-3});
    figures.push_back({fmt::format("engine.{}.operator", engine), 5e-6, 120e-6});
  }
  return figures;
}

Observation with_engines_of(const System& system, const Observation& row) {
  return with_figures(row, engine_figures_of(serving_engine_names), system);
}

Response load_response(const Observation& row, const System& start, engine::Worker& worker) {
  const auto engine = static_cast<size_t>(deployment_of(row).engine);
  return {engine_figures_of(std::span(serving_engine_names).subspan(engine, 1)), start, [&](const System& system) {
            const SteadyLoad load = load_of(with_engines_of(system, row).query, worker);
            return Response::Times{load.per_token, load.first_token};
          }};
}

/// Figures that each shorten a time may add up to less than nothing.
double log_ratio(Seconds predicted, Seconds measured) { return std::log(std::max(predicted / measured, 1e-3)); }

}  // namespace

Model serving_model(FusedRows whose, engine::Worker& worker) {
  const auto fit = [responses = std::make_shared<std::map<const Observation*, Response>>(), whose, &worker](
                       System& system, const Observations& rows) {
    for (const Observation* row : rows) {
      if (!responses->contains(row)) responses->emplace(row, load_response(*row, system, worker));
    }
    const Residuals residuals = [&](const System& trial) {
      std::vector<double> errors(2 * rows.size());
      for (size_t index = 0; index < rows.size(); ++index) {
        const Response::Times times = responses->at(rows[index]).times_on(trial);
        errors[index] = log_ratio(times[0], rows[index]->time);
        if (const Seconds measured = rows[index]->first_token.value_or(Seconds{}); measured > Seconds{})
          errors[rows.size() + index] = weight_of_a_first_token * log_ratio(times[1], measured);
      }
      return errors;
    };
    Observations twice = rows;
    twice.insert(twice.end(), rows.begin(), rows.end());
    std::vector<FreeFigure> figures = engine_figures_of(serving_engine_names);
    // On a few models, the kernels' start-ups look just like the host's time for a step.
    if (!whose.have_many_sources)
      std::erase_if(figures, [](const FreeFigure& figure) { return figure.key.ends_with("share"); });
    fit_figures(system, figures, residuals, source_weights(twice));
  };
  // Checkpoints of one model in several dtypes have the same parameters, and are held out together.
  const Split by_model{"models", [](const Observation& row) { return std::vector{deployment_of(row).parameters}; }, 16};
  return {.name = "deployments",
          .splits = {splits_for(whose).front(), by_model},
          .fit = fit,
          .compare = [&worker](const System& system,
                               const Observation& row) { return compare(with_engines_of(system, row), worker); },
          .locate =
              [](const Observation& row) {
                return Locus{row.query.op->name, deployment_of(row).model, real(deployment_of(row).concurrency)};
              },
          .size_name = "requests in flight",
          .is_reentrant = false};
}

}  // namespace fusesim
