#include "fusesim/sim/replay/simulated_run.hpp"

#include <algorithm>
#include <cmath>

#include "fusesim/base/text.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/system/system_file.hpp"
#include "fusesim/sim/replay/machine_change.hpp"

namespace fusesim::replay {
namespace {

/// Earlier releases name the system only in the title, as "gemm-rs ring on h100-sxm, 8 ranks".
std::string system_in_title(const std::string& title) {
  const std::vector<std::string> words = split(title, " ,");
  const bool is_known = words.size() > 3 && words[2] == "on" && std::ranges::count(Catalog::names(), words[3]) > 0;
  return is_known ? words[3] : "";
}

/// Whether the query still reproduces the trace. Another release, or a changed or missing file, may give another run.
bool simulates_alike(const Workload& workload, Costs& costs) {
  try {
    const Workload again = simulate_again(workload, MachineChange(workload, {}, costs).target().flags, costs).first;
    return std::abs(again.measured.value_or(Seconds{}) / workload.measured.value_or(Seconds{}) - 1) < 1e-3;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void restore_simulation(Workload& workload, bool with_machine, Costs& costs) {
  const Flags& facts = workload.recorded.simulation;
  const auto fact = [&](const char* key) { return facts.contains(key) ? facts.at(key) : ""; };
  workload.domain = parse_count(facts, "ranks_per_node", 1, most_ranks).value_or(0);
  if (!with_machine) return;
  workload.system = facts.contains("system") ? fact("system") : system_in_title(workload.recorded.title);
  workload.settings = fact("set");
  if (facts.contains("system_file")) {
    workload.own_system = std::make_shared<const System>(parse_system(
        fact("system_file"), [](const std::string& /*unused*/) -> System { fail("its system may have no base"); }));
  } else if (std::ranges::count(Catalog::names(), workload.system) == 0) {
    workload.system.clear();
  }
  if (!facts.contains("op") || workload.system.empty()) return;
  Shape& query = workload.query.emplace(fact("op"), Flags{});
  for (const auto& [key, value] : facts) {
    if (key.starts_with("--")) query.second[key.substr(2)] = value;
  }
  if (simulates_alike(workload, costs)) return;
  workload.query.reset();
  workload.assumptions.insert(
      "its query no longer gives this trace, or names a file that is not here, so its recorded times are scaled");
}

std::pair<Workload, double> simulate_again(const Workload& workload, const Flags& machine, Costs& costs) {
  auto [timeline, spread] = costs.timeline_of(workload.query.value_or(Shape{}), machine);
  Workload again = workload_of(analyse(std::move(timeline)));
  again.system = machine.at("system");
  again.settings = machine.contains("set") ? machine.at("set") : "";
  restore_simulation(again, false, costs);
  return {std::move(again), spread};
}

}  // namespace fusesim::replay
