#include <algorithm>
#include <filesystem>

#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/system/devices.hpp"
#include "fusesim/sim/replay/machine_change.hpp"
#include "fusesim/sim/replay/replay.hpp"
#include "fusesim/sim/replay/simulated_run.hpp"
#include "fusesim/traces/analysis/groups.hpp"
#include "fusesim/traces/read/read_trace.hpp"

namespace fusesim::replay {
namespace {

std::vector<std::string> chakra_files(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  std::string other;
  for (const std::string& path : paths) {
    const size_t before = files.size();
    std::error_code ignored;
    for (const std::string& file :
         std::filesystem::is_directory(path, ignored) ? files_below(path) : std::vector{path}) {
      if (lower_case(file).ends_with(".et") || lower_case(file).ends_with(".et.gz")) files.push_back(file);
    }
    if (files.size() == before && !is_chakra_group_file(path)) other = path;
  }
  if (!files.empty() && !other.empty()) fail("{}: it is no Chakra trace, as the others are", other);
  return files;
}

/// Overrides the system's node size with the job's, as for nodes of four devices where the built-in system has eight.
void set_nodes(Workload& workload, int ranks_per_node, Costs& costs) {
  const System system = costs.system_of({{"system", workload.system.empty() ? usual_system : workload.system}});
  const bool matters = ranks_of_job(workload.recorded) > std::min(ranks_per_node, system.link.ranks);
  if (ranks_per_node > 0 && ranks_per_node != system.link.ranks && system.host_ranks == 0 && matters)
    workload.settings = trim(fmt::format("{} link.ranks={}", workload.settings, ranks_per_node));
}

}  // namespace

void place_profile(Workload& workload, const Flags& what_if, Costs& costs) {
  const Timeline& recorded = workload.recorded;
  if (what_if.contains("from")) {
    workload.system = what_if.at("from");
  } else if (const auto known = system_of_device(recorded.device, recorded.device_bytes)) {
    workload.system = known->system;
    workload.settings = join(known->settings, " ");
  }
  set_nodes(workload, parse_count(what_if, "ranks-per-node", 1, most_ranks).value_or(recorded.ranks_per_node), costs);
}

Workload read_workload(const std::vector<std::string>& paths, const NamePatterns& patterns, const Flags& what_if,
                       Costs& costs) {
  std::string system = usual_system;
  for (const std::string flag : {"system", "from"}) {
    if (!what_if.contains(flag)) continue;
    system = what_if.at(flag);
    at_place("--" + flag, [&] { costs.system_of({{"system", system}}); });
  }
  const std::optional<int> ranks_per_node = parse_count(what_if, "ranks-per-node", 1, most_ranks);
  if (const std::vector<std::string> files = chakra_files(paths); !files.empty()) {
    if (ranks_per_node) fail("--ranks-per-node: a Chakra trace has no nodes of its own; use --set link.ranks");
    const auto groups = std::ranges::find_if(paths, is_chakra_group_file);
    return chakra_workload(files, system, costs, patterns, groups == paths.end() ? "" : *groups);
  }
  std::vector<std::string> warnings;
  Workload workload = workload_of(analyse(read_trace(paths, patterns, warnings)));
  workload.assumptions.insert(warnings.begin(), warnings.end());
  const Timeline& recorded = workload.recorded;
  if (recorded.is_own) {
    if (recorded.title == title_of_a_replayed_job)
      fail("{}: a replay does not keep its job's groups and nodes; replay the profile, with all what-ifs at once",
           paths.front());
    if (ranks_per_node) fail("--ranks-per-node: it is for a profile; a trace of fusesim's has its own nodes");
    const auto own = recorded.simulation.find("system");
    const bool is_of_own_system =
        !what_if.contains("from") || (own != recorded.simulation.end() && own->second == system);
    at_place(paths.front(), [&] { restore_simulation(workload, is_of_own_system, costs); });
    if (what_if.contains("from")) workload.system = system;
    // A run that `fusesim run` measured may be a CPU's, of whose contention no GPU's figures say anything.
    workload.keeps_its_contention |= workload.system.empty();
  } else {
    place_profile(workload, what_if, costs);
  }
  if (!what_if.contains("wire") && MachineChange(workload, {}, costs).lacks_a_wire())
    workload.assumptions.insert(
        "some collectives do not name their ranks, so a change that depends on their wire needs --wire");
  return workload;
}

}  // namespace fusesim::replay
