#include "fusesim/sim/predict/explain.hpp"

#include <algorithm>

#include "fusesim/models/system/figures.hpp"

namespace fusesim {
namespace {

constexpr double more = 1.1;

/// The resource that a figure belongs to; "" if none.
std::string resource_of(const Figure& figure) {
  const std::string& key = figure.key;
  if (key == "device.flops") return "flops";
  if (key == "device.memory_bandwidth") return "memory";
  if ((key.starts_with("link.") && key.ends_with("bandwidth")) || key == "link.between_sockets") return "link";
  if (key == "network.bandwidth") return "network";
  if (key == "host.launch" || key == "host.fused_call" || key == "host.handover" || key == "device.kernel_latency" ||
      key == "overlap.barrier" || key.ends_with(".startup"))
    return "launch";
  if ((key.starts_with("link.") && key.ends_with("latency")) || key == "network.latency" || key == "overlap.signal" ||
      key == "overlap.skew" || key.ends_with("step"))
    return "latency";
  return "";
}

Query with_more(Query query, const std::string& resource) {
  auto system = std::make_shared<System>(*query.system);
  for (const Figure& figure : all_figures()) {
    if (resource_of(figure) == resource)
      figure.set(*system, figure.get(*system) * (figure.quantity == Quantity::time ? 1 / more : more));
  }
  query.system = std::move(system);
  return query;
}

}  // namespace

Explanation explain(const Prediction& prediction, engine::Worker& worker) {
  const ScheduleResult& chosen = prediction.schedules[prediction.chosen];
  const Simulation plain = simulate(prediction.query, *chosen.kind, worker);
  Explanation explanation{plain.path_causes()};
  for (const char* resource : {"flops", "memory", "link", "network", "launch", "latency"}) {
    const Seconds time = simulate(with_more(prediction.query, resource), *chosen.kind, worker, {}, &plain).time();
    const double gain = time > Seconds{} ? std::round((chosen.time / time - 1) * 1e7) / 1e7 + 0.0 : 0;
    explanation.sensitivities.push_back({resource, time, gain});
  }
  std::ranges::stable_sort(explanation.sensitivities, std::greater<>(), &Sensitivity::gain);

  constexpr size_t most_keys = 12;
  const Simulation quick = simulate(prediction.query, *chosen.kind, worker, {.repetition = Repetition::quick}, &plain);
  for (const auto& [key, value, share] :
       keys_that_save(prediction.query, quick_time_of(*chosen.kind, quick, worker), most_keys))
    explanation.keys.push_back({key, value, chosen.time * (1 - share), std::round(share / (1 - share) * 1e7) / 1e7});
  return explanation;
}

}  // namespace fusesim
