#include "fusesim/sim/predict/timeline_facts.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "fusesim/base/text.hpp"
#include "fusesim/models/ops/op.hpp"
#include "fusesim/models/system/builtin_systems.hpp"
#include "fusesim/models/system/system_file.hpp"

namespace fusesim {

void record_machine(const Query& query, Timeline& timeline) {
  System system = *query.plain_system;
  Flags& facts = timeline.simulation;
  facts["system"] = system.name;
  if (!query.settings.empty()) facts["set"] = join(query.settings, " ");
  if (query.placement.nodes() > 1 || query.placement.stride > 1)
    facts["ranks_per_node"] = std::to_string(query.placement.ranks_per_node);
  if (builtin_system_files().contains(system.name) && to_json(*Catalog().load(system.name)) == to_json(system)) return;
  // The description and the coverage may name the user's files and machines, and affect no simulated time.
  system.description.clear();
  system.coverage.clear();
  facts["system_file"] = to_json(system);
}

void record_throughput(const Query& query, Seconds time, Timeline& timeline) {
  const Job job = query.op->job(query);
  const auto record = [&](const char* key, double value) { timeline.simulation[key] = fmt::format("{:.9f}", value); };
  record("tokens_per_s", job.throughput(time) * job.devices);
  record("tokens_per_s_per_device", job.throughput(time));
  if (query.op->traits(query).is_training)
    record("mfu", job.flops() / time.count() / job.devices / query.system->device.peak(query.dtype));
}

void record_query(const Query& query, const std::string& schedule, Flags flags, Timeline& timeline) {
  flags.erase("system");
  flags.erase("set");
  if (!query.own.kinds.empty()) return;
  for (auto& [name, value] : flags) {
    const std::filesystem::path path(value);
    if (!path.is_absolute()) continue;
    std::error_code ignored;
    const std::string from_here = std::filesystem::proximate(path, ignored);
    value = from_here.starts_with("..") || from_here.starts_with('/') ? path.filename().string() : from_here;
  }
  flags["schedule"] = schedule;
  // A replay keeps these choices. Others could give a trace with other parts, whose span says nothing of this one's.
  if (!query.choices.empty() && schedule == query.op->schedules.back().name) {
    std::vector<std::string> choices;
    for (const auto& [place, option] : query.choices) choices.push_back(fmt::format("{}={}", place, option));
    flags["fusions"] = join(choices, "+");
  }
  // The default of --ranks depends on the system's node, so the actual count is recorded.
  if (!query.op->rank_flags) flags.emplace("ranks", std::to_string(query.placement.ranks));
  timeline.simulation["op"] = query.op->name;
  for (const auto& [name, value] : flags) timeline.simulation["--" + name] = value;
}

}  // namespace fusesim
