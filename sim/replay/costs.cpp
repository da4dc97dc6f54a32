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

TransferLoad load_in(const engine::Plan& plan) {
  const double time = plan.header.time_scale;
  std::vector<double> bytes(plan.capacities.size());
  TransferLoad mean;
  TransferLoad most;
  for (const engine::Lane& lane : plan.lanes) {
    for (int32_t index = lane.first; index != engine::none; index = plan.activities[index].next) {
      const engine::Activity& activity = plan.activities[index];
      if (activity.is_kernel) continue;
      for (const int32_t resource : std::span(plan.routes).subspan(activity.route_begin, activity.route_size))
        bytes[resource] += activity.bytes;
      if (lane.rank != 0) continue;
      mean.pressure += activity.pressure * activity.solo_flow() / time;
      mean.watts += activity.watts * activity.solo_flow() / time;
      mean.sms += activity.sms * (activity.delay + activity.solo_flow()) / time;
      mean.yield += activity.yield * activity.solo_flow() / time;
      most.pressure = std::max<double>(most.pressure, activity.pressure);
      most.yield = std::max<double>(most.yield, activity.yield);
    }
  }
  // Flows that run side by side add their SMs and their power, but a kernel feels only the highest pressure.
  mean.pressure = std::min(mean.pressure, most.pressure);
  mean.yield = std::min(mean.yield, most.yield);
  for (size_t resource = 0; resource < bytes.size(); ++resource)
    mean.wire_share = std::max(mean.wire_share, std::min(bytes[resource] / plan.capacities[resource] / time, 1.0));
  return mean;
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

std::pair<Timeline, double> Costs::timeline_of(const Shape& query, const Flags& machine) {
  const Prediction prediction = predict(parse_query(query.first, on_machine(query, machine).second, catalog_), worker_);
  const ScheduleResult& chosen = prediction.schedules[prediction.chosen];
  return {predicted_timeline(prediction, worker_), chosen.time > Seconds{} ? std::log(chosen.high / chosen.time) : 0};
}

template <typename Figure, typename Find>
std::optional<Figure> Costs::cached(std::map<Shape, std::optional<Figure>>& known, const Shape& shape,
                                    const Flags& machine, const Find& figure) {
  const auto [entry, is_new] = known.try_emplace(on_machine(shape, machine));
  if (!is_new) return entry->second;
  try {
    entry->second = figure(parse_query(shape.first, entry->first.second, catalog_));
  } catch (const Error&) {
    return std::nullopt;
  }
  return entry->second;
}

std::optional<double> Costs::ns_of(const Shape& shape, const Flags& machine) {
  return cached(times_, shape, machine, [&](const Query& query) {
    return 1e9 * predict_time(query, query.op->schedules.front(), worker_).count();
  });
}

std::optional<double> Costs::spread_of(const Shape& shape, const Flags& machine) {
  return cached(spreads_, shape, machine,
                [](const Query& query) { return find_support(query, query.op->schedules.front()).spread; });
}

std::optional<TransferLoad> Costs::load_of(const Shape& shape, const Flags& machine) {
  return cached(loads_, shape, machine, [&](const Query& query) {
    return load_in(lower(prepared(query, worker_), query.op->schedules.front()).plan);
  });
}

std::array<double, 3> Costs::savings_of(const Shape& shape, const Flags& machine) {
  const auto savings = [&](const Query& query) {
    const Prediction prediction = predict(query, worker_);
    const ScheduleResult& best = prediction.schedules[prediction.chosen];
    return std::array{1 - 1 / best.speedup, 1 - 1 / best.most_speedup(), 1 - 1 / best.least_speedup()};
  };
  return cached(savings_, shape, machine, savings).value_or(std::array<double, 3>{});
}

}  // namespace fusesim::replay
