#include "fusesim/calibration/fit/validate.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/parallel.hpp"
#include "fusesim/calibration/fit/machine.hpp"
#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/sim/serve/serve.hpp"

namespace fusesim {

namespace {

struct Compared {
  Comparison comparison;
  const ScheduleKind* kind = nullptr;
};

Compared compare_deployment(const Observation& observation, engine::Worker& worker) {
  Query query = observation.query;
  const SteadyLoad load = load_of(query, worker);
  Comparison result{observation.source, load.per_token, observation.time};
  result.served = {query.options.get<Deployment>().prefill.has_value(), load.first_token, observation.first_token};
  query.schedule = &query.op->schedules.front();
  if (observation.serial > Seconds{} && observation.time > Seconds{}) {
    result.predicted_speedup = load_of(query, worker).per_token / load.per_token;
    result.measured_speedup = *observation.serial / observation.time;
  }
  return {result, query.schedule};
}

Compared compare_fastest(const Observation& observation, engine::Worker& worker) {
  const Query& query = observation.query;
  if (query.op->step_of) return compare_deployment(observation, worker);
  Comparison result{observation.source, Seconds(unlimited), observation.time};
  const ScheduleKind* fastest = nullptr;
  for (const ScheduleKind* kind : schedules_asked(query)) {
    if (const Seconds time = predict_time(query, *kind, worker); time < result.predicted) {
      result.predicted = time;
      fastest = kind;
    }
  }
  if (observation.serial > Seconds{} && observation.time > Seconds{} && result.predicted > Seconds{}) {
    const auto [serial, computation] = predict_serial(query, worker);
    result.predicted_speedup = serial / result.predicted;
    result.measured_speedup = *observation.serial / observation.time;
    result.computation = computation;
    result.stake = stake_of(computation, serial, result.predicted, query.placement);
  }
  return {result, fastest};
}

Comparison compare_with_intervals(const Observation& observation, engine::Worker& worker) {
  auto [result, kind] = compare_fastest(observation, worker);
  test_intervals(observation.query, *kind, result);
  return result;
}

}  // namespace

void test_intervals(const Query& query, const ScheduleKind& kind, Comparison& row) {
  if (query.system->exact || row.predicted <= Seconds{}) return;
  if (row.served) {
    row.holds_time = std::abs(std::log(row.measured / row.predicted)) <= serving_support(query, serving_spread).spread;
    if (const auto measured = row.served->measured_first_token) {
      row.served->holds_first_token = std::abs(std::log(*measured / row.served->predicted_first_token)) <=
                                      serving_support(query, first_token_spread).spread;
    }
    return;
  }
  const Support support =
      find_support(query, kind, {row.predicted, row.predicted * row.predicted_speedup.value_or(0), row.computation});
  row.holds_time = std::abs(std::log(row.measured / row.predicted)) <= support.spread;
  if (!row.predicted_speedup || !row.measured_speedup) return;
  row.speedup_spread = support.speedup_spread;
  row.holds_speedup = std::abs(std::log(*row.measured_speedup / *row.predicted_speedup)) <= support.speedup_spread;
}

Comparison compare(const Observation& observation, engine::Worker& worker) {
  return compare_fastest(observation, worker).comparison;
}

double Validation::slowness(bool takes_longest) const {
  std::vector<std::pair<Seconds, double>> rows;
  for (const Comparison& row : comparisons) {
    if (row.predicted > Seconds{})
      rows.emplace_back(takes_longest ? -row.predicted : row.predicted, row.measured / row.predicted);
  }
  if (rows.empty()) return 1;
  std::ranges::sort(rows);
  rows.resize((rows.size() + 2) / 3);
  std::ranges::sort(rows, {}, &std::pair<Seconds, double>::second);
  return (rows[(rows.size() - 1) / 2].second + rows[rows.size() / 2].second) / 2;
}

Scores scores_of(std::span<const Comparison> comparisons) {
  std::map<std::string, std::vector<Comparison>> by_source;
  for (const Comparison& comparison : comparisons) by_source[comparison.source].push_back(comparison);
  Scores scores{score(comparisons)};
  std::map<std::string, std::vector<Comparison>> served{{"first token", first_tokens_of(comparisons)}};
  for (const Comparison& row : comparisons) {
    if (row.served) served[row.served->is_disaggregated ? "disaggregated" : "aggregated"].push_back(row);
  }
  for (const auto& [name, rows] : served) {
    if (!rows.empty()) scores.of_serving[name] = score(rows);
  }
  if (by_source.size() == 1) return scores;
  for (const auto& [source, rows] : by_source) scores.by_source[source] = score(rows);
  return scores;
}

Validation validate(MeasurementFile file, const std::optional<std::string>& system, Catalog& catalog,
                    engine::Worker& worker) {
  if (file.rows.empty()) {
    fail("{}: it holds no timing of an op{}", file.path, file.unused.empty() ? "" : ": " + file.unused.begin()->first);
  }
  const auto device = system_of_device(file.hardware);
  if (device) catalog.define(file.hardware, system_of(*device, catalog));
  Validation validation{std::move(file.rows)};
  std::vector<Observation> observations;
  for (Measurement& row : validation.measurements) {
    if (system) row.flags["system"] = *system;
    if (!row.flags.contains("system") && device) row.flags["system"] = file.hardware;
    if (!row.flags.contains("system")) fail("{}: the row names no system; add a system column, or --system", row.place);
    observations.push_back({row.query(catalog), row.time, row.serial, row.source, row.place, 0, row.first_token});
  }
  validation.comparisons.resize(observations.size());
  for_each_on_cores(observations.size(), "rows", [&](size_t index) {
    // A model's query keeps its graphs, so each is let go once it is compared.
    const Observation row = std::move(observations[index]);
    validation.comparisons[index] = at_place(row.place, [&] { return compare_with_intervals(row, worker); });
  });
  validation.scores = scores_of(validation.comparisons);
  return validation;
}

}  // namespace fusesim
