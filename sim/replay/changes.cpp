#include "fusesim/sim/replay/changes.hpp"

#include <cmath>

#include "fusesim/base/text.hpp"
#include "fusesim/sim/replay/machine_change.hpp"
#include "fusesim/sim/replay/slow_links.hpp"

namespace fusesim::replay {
namespace {

/// A trace with more kernels takes seconds to replay, so only `replay` does that.
constexpr size_t most_items_for_changes = 500'000;
constexpr size_t most_items_for_quick_contention = 50'000;

/// Each shape is simulated, and one that communicates takes up to some tens of milliseconds.
constexpr int64_t most_shapes_for_changes = 400;
constexpr int64_t cost_of_a_shape_on_ranks = 12;

struct UsualChange {
  std::string flag;
  std::string value;
  std::string name;
};

/// The change that takes the host away, in the words of the trace's own launches.
std::string without_the_host(const Timeline& timeline) {
  int64_t launches = 0;
  int64_t in_graphs = 0;
  bool is_cuda = false;
  for (const Link& link : timeline.links) {
    if (link.kind != Link::Kind::launch) continue;
    const std::string& call = timeline.names[timeline[link.from].name];
    ++launches;
    in_graphs += call.find("GraphLaunch") != std::string::npos ? 1 : 0;
    is_cuda |= call.starts_with("cu");
  }
  if (2 * in_graphs > launches) return "a host that keeps up between graphs";
  return fmt::format("{}graphs, and a host that keeps up", is_cuda ? "CUDA " : "");
}

std::vector<UsualChange> usual_changes(const Workload& workload, const Flags& what_if, Costs& costs) {
  std::vector<UsualChange> changes{{"set", "device.flops=2x", "twice the FLOP/s"},
                                   {"set", "device.memory_bandwidth=2x", "twice the memory bandwidth"},
                                   {"set", "link.bandwidth=2x", "a link twice as fast"},
                                   {"set", "network.bandwidth=2x", "a network twice as fast"},
                                   {"launch", "graph", without_the_host(workload.recorded)},
                                   {"overlap", "ideal", "overlap all communication"},
                                   {"no-stragglers", "", "no rank is late"}};
  const std::string system = what_if.contains("system") ? what_if.at("system")
                             : workload.own_system      ? ""
                                                        : workload.system;
  if (!system.empty() && costs.system_of({{"system", system}}).link.package_bandwidth > 0)
    changes.push_back({"set", "link.package_bandwidth=2x", "a link in the package twice as fast"});
  if (workload.recorded.is_own) return changes;
  const std::vector<SlowLink> links = slow_links(workload, MachineChange(workload, what_if, costs).origin(), costs);
  if (!links.empty()) {
    changes.push_back({"no-slow-links", "",
                       fmt::format("mend {}{}", links.front().description(workload),
                                   links.size() > 1 ? fmt::format(", and {} more", links.size() - 1) : "")});
  }
  std::set<std::string> ops;
  for (const Neighbours& pair : workload.neighbours) {
    if (pair.shape != none) ops.insert(workload.shapes[pair.shape].first);
  }
  changes.push_back({"fuse", "", "fuse " + join(std::vector(ops.begin(), ops.end()))});
  for (const std::string& op : ops) {
    if (ops.size() > 1 && !what_if.contains("fuse")) changes.push_back({"fuse-only", op, "fuse only " + op});
  }
  return changes;
}

}  // namespace

std::vector<Gain> gains(const Workload& workload, const Flags& what_if, Costs& costs) {
  std::vector<Gain> all;
  for (const auto& [flag, value, name] : usual_changes(workload, what_if, costs)) {
    Flags flags = what_if;
    flags[flag] = std::string(trim(fmt::format("{} {}", flag == "set" ? flags[flag] : "", value)));
    if (flags == what_if) continue;
    try {
      all.push_back(
          {std::string(trim(fmt::format("--{} {}", flag, value))), replay(workload, flags, costs).span, name, flags});
    } catch (const UnknownWire&) {
      continue;
    }
  }
  std::ranges::stable_sort(all, {}, &Gain::span);
  return all;
}

std::vector<Change> best_changes(const Workload& workload, const Flags& what_if, const std::vector<Gain>& gains,
                                 Costs& costs) {
  const Replayed without = replay(workload, what_if, costs);
  const Seconds span = without.span;
  const auto [least, most] = span_range(workload, what_if, without, costs);
  const bool has_a_straggler = verdict_of(workload, without).ns.at(static_cast<size_t>(Verdict::Cause::straggler)) > 0;
  std::vector<Change> changes;
  for (const Gain& gain : gains) {
    if (changes.size() == 3 || gain.span <= Seconds{} || span / gain.span < 1.01) break;
    // Where no rank is late, the quickest one is so only because it has a better link, or other work.
    if (gain.flags == "--no-stragglers" && !has_a_straggler) continue;
    const double speedup = span / gain.span;
    const auto [shortest, longest] = span_range(workload, gain.what_if, replay(workload, gain.what_if, costs), costs);
    const auto [low, high] = std::minmax({least / shortest, most / longest});
    // These are replayed at their best. A rate that doubles at most halves the time.
    const bool is_a_bound = !gain.flags.starts_with("--set") && !gain.flags.starts_with("--fuse");
    const double most_gain = is_a_bound                        ? speedup
                             : gain.flags.starts_with("--set") ? std::max(speedup, 2.0)
                                                               : unlimited;
    changes.push_back({gain.change, gain.flags, speedup, std::clamp(low, 1.0, std::pow(speedup, 1 - change_allowance)),
                       std::min(most_gain, std::max(high, std::pow(speedup, 1 + change_allowance)))});
  }
  return changes;
}

std::string Diagnosis::advice() const {
  if (!changes.empty()) {
    const Change& best = changes.front();
    return fmt::format("The change that gains most is: {}, for {:.2f}x ({:.2f} - {:.2f}); replay it with {}.",
                       best.name, best.speedup, best.low, best.high, best.flags);
  }
  constexpr std::array by_bound{"Speed up the longest kernels, or spread their work over more devices.",
                                "Overlap the exposed communication, move fewer bytes, or use a faster wire.",
                                "Find why the late rank is late, or give it less of the work.",
                                "Launch the work as CUDA graphs, and take the host's own work off the critical path."};
  return by_bound.at(static_cast<size_t>(verdict.value_or(Verdict{}).bound()));
}

CriticalPath critical_path(const Trace& trace) { return diagnose(trace, nullptr).verdict.value_or(Verdict{}).path; }

Verdict verdict_of(const Workload& workload, const Replayed& replayed) {
  Verdict verdict = verdict_of(replayed.simulated ? *replayed.simulated : workload.recorded, replayed.graph,
                               replayed.timing, {.rank = replayed.counted_rank});
  verdict.path = {};
  return verdict;
}

Diagnosis diagnose(const Trace& trace, Costs* costs, std::optional<Range> window) {
  if (std::ranges::all_of(trace.phases, &std::vector<Phase>::empty)) return {};
  Workload workload = workload_of(trace);
  const Verdict verdict = verdict_of(workload.recorded, workload.graph, time_moments(workload.graph), {window});
  if (verdict.span_ns() <= 0) return {};
  Diagnosis diagnosis{verdict};
  if (costs == nullptr || window || trace.timeline.is_own) return diagnosis;
  const size_t items = workload.graph.items.size();
  if (items > most_items_for_changes) {
    diagnosis.warnings.emplace_back("it is too long to try changes quickly; `fusesim replay` lists them");
    return diagnosis;
  }
  workload.keeps_its_contention = items > most_items_for_quick_contention;
  if (workload.keeps_its_contention && has_overlap(trace))
    diagnosis.warnings.emplace_back(
        "it is long, so its changes keep the recorded contention; `fusesim replay` simulates that");
  const auto on_ranks =
      std::ranges::count_if(workload.shapes, [](const Shape& shape) { return shape.second.contains("ranks"); });
  if (std::ssize(workload.shapes) + cost_of_a_shape_on_ranks * on_ranks > most_shapes_for_changes) {
    diagnosis.warnings.emplace_back("it has too many shapes to try changes quickly; `fusesim replay` lists them");
    return diagnosis;
  }
  std::ranges::copy_if(workload.assumptions, std::back_inserter(diagnosis.warnings),
                       [](const std::string& assumption) { return assumption.starts_with("gaps of"); });
  place_profile(workload, {}, *costs);
  diagnosis.changes = best_changes(workload, {}, gains(workload, {}, *costs), *costs);
  return diagnosis;
}

}  // namespace fusesim::replay
