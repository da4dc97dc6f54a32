#include "fusesim/sim/replay/costs.hpp"

#include <cmath>
#include "fusesim/base/error.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim::replay {
namespace {

Shape on_machine(Shape shape, const Flags& machine) {
  shape.second.insert(machine.begin(), machine.end());
  return shape;
}

}  // namespace

System Costs::system_of(const Flags& machine) {
  System system = *catalog_.load(machine.at("system"));
  for (const std::string& setting : parse_settings(machine)) at_place("--set", [&] { apply_setting(system, setting); });
  return system;
}

std::string Costs::define(const System& system) {
  std::string name = "the trace's " + system.name;
  catalog_.define(name, system);
  return name;
}

Timeline Costs::timeline_of(const Shape& query, const Flags& machine) {
  const Query parsed = parse_query(query.first, on_machine(query, machine).second, catalog_);
  return predicted_timeline(predict(parsed, worker_), worker_);
}

std::optional<double> Costs::ns_of(const Shape& shape, const Flags& machine) {
  const auto [entry, is_new] = times_.try_emplace(on_machine(shape, machine));
  if (!is_new) return entry->second;
  try {
    const Query query = parse_query(shape.first, entry->first.second, catalog_);
    entry->second = 1e9 * predict_time(query, query.op->schedules.front(), worker_).count();
  } catch (const Error&) {
    return std::nullopt;
  }
  return entry->second;
}

std::array<double, 3> Costs::savings_of(const Shape& shape, const Flags& machine) {
  const auto [entry, is_new] = savings_.try_emplace(on_machine(shape, machine));
  if (!is_new) return entry->second;
  try {
    const Prediction prediction = predict(parse_query(shape.first, entry->first.second, catalog_), worker_);
    const ScheduleResult& best = prediction.schedules[prediction.chosen];
    const double factor = std::exp(best.speedup_spread);
    entry->second = {1 - 1 / best.speedup, 1 - 1 / (best.speedup * factor), 1 - factor / best.speedup};
  } catch (const Error&) {
    return {};
  }
  return entry->second;
}

}  // namespace fusesim::replay
