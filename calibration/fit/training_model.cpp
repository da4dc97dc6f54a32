#include "fusesim/calibration/fit/training_model.hpp"

#include <cmath>

#include "fusesim/calibration/fit/response.hpp"
#include "fusesim/calibration/fit/validate.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {
namespace {

const std::vector<FreeFigure>& training_figures() {
  static const std::vector<FreeFigure> figures{{"device.sustained_slowdown", 0.9, 1.5, 0.3},
                                               {"device.speed_spread", 0.002, 0.05},
                                               {"host.operator", 10e-6, 200e-6}};
  return figures;
}

Response step_response(const Observation& row, const System& start, engine::Worker& worker) {
  return {training_figures(), start, [&](const System& system) {
            const Query query = with_figures(row, training_figures(), system).query;
            return Response::Times{
                predict_time(query, query.schedule != nullptr ? *query.schedule : query.op->schedules.front(), worker)};
          }};
}

}  // namespace

Model training_model(FusedRows whose, engine::Worker& worker) {
  const auto fit = [responses = std::make_shared<std::map<const Observation*, Response>>(), &worker](
                       System& system, const Observations& rows) {
    for (const Observation* row : rows) {
      if (!responses->contains(row)) responses->emplace(row, step_response(*row, system, worker));
    }
    const Residuals residuals = [&](const System& trial) {
      std::vector<double> errors;
      for (const Observation* row : rows) errors.push_back(std::log(responses->at(row).times_on(trial)[0] / row->time));
      return errors;
    };
    fit_figures(system, training_figures(), residuals, source_weights(rows));
  };
  return {.name = "training steps",
          .splits = splits_for(whose),
          .fit = fit,
          .compare =
              [&worker](const System& system, const Observation& row) {
                return compare(with_figures(row, training_figures(), system), worker);
              },
          .locate =
              [](const Observation& row) {
                const Job job = row.query.op->job(row.query);
                return Locus{row.query.op->name, job.model, real(job.devices)};
              },
          .size_name = "devices",
          .is_reentrant = false};
}

}  // namespace fusesim
