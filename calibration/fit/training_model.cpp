#include "fusesim/calibration/fit/training_model.hpp"

#include <cmath>

#include "fusesim/calibration/fit/validate.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {
namespace {

const std::vector<FreeFigure>& training_figures() {
  static const std::vector<FreeFigure> figures{{"device.sustained_slowdown", 0.9, 1.5, 0.3},
                                               {"device.speed_spread", 0.002, 0.05},
                                               {"host.operator", 10e-6, 200e-6}};
  return figures;
}

/// A step's time as each of those figures moves. A step takes too long to simulate for every trial of every fold, and
/// its time is all but linear in each figure, so a few simulations stand for the rest.
class StepResponse {
 public:
  StepResponse(const Observation& row, const System& start, engine::Worker& worker) {
    const auto time_on = [&](const System& system) {
      const Query query = with_figures(row, training_figures(), system).query;
      return predict_time(query, query.schedule != nullptr ? *query.schedule : query.op->schedules.front(), worker);
    };
    at_start_ = time_on(start);
    for (const FreeFigure& free : training_figures()) {
      const Figure& figure = find_figure(free.key);
      std::map<double, Seconds>& added = added_.emplace_back();
      added[figure.get(start)] = {};
      for (const double value : {free.least, std::lerp(free.least, free.most, 0.4), free.most}) {
        System trial = start;
        figure.set(trial, value);
        if (!added.contains(value)) added[value] = time_on(trial) - at_start_;
      }
    }
  }

  Seconds time_on(const System& system) const {
    Seconds time = at_start_;
    for (size_t index = 0; index < added_.size(); ++index) {
      const std::map<double, Seconds>& added = added_[index];
      const double value = find_figure(training_figures()[index].key).get(system);
      auto above = added.upper_bound(value);
      if (above == added.begin()) ++above;
      if (above == added.end()) --above;
      const auto below = std::prev(above);
      time +=
          below->second + (above->second - below->second) * ((value - below->first) / (above->first - below->first));
    }
    return time;
  }

 private:
  Seconds at_start_{};
  std::vector<std::map<double, Seconds>> added_;  ///< For each figure, what some of its values add to the time.
};

}  // namespace

Model training_model(FusedRows whose, engine::Worker& worker) {
  const auto fit = [responses = std::make_shared<std::map<const Observation*, StepResponse>>(), &worker](
                       System& system, const Observations& rows) {
    for (const Observation* row : rows) responses->try_emplace(row, *row, system, worker);
    const Residuals residuals = [&](const System& trial) {
      std::vector<double> errors;
      for (const Observation* row : rows) errors.push_back(std::log(responses->at(row).time_on(trial) / row->time));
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
