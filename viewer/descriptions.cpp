#include "fusesim/viewer/descriptions.hpp"

#include <fmt/format.h>

#include "fusesim/base/text.hpp"
#include "fusesim/base/units.hpp"
#include "fusesim/traces/analysis/host_ops.hpp"
#include "fusesim/viewer/palette.hpp"

namespace fusesim::viewer {
namespace {

using Facts = std::vector<std::pair<std::string, std::string>>;

std::string name_and_place(const Run& run, SliceId id, SliceId seen_from) {
  const Timeline& timeline = run.timeline();
  return fmt::format("{} on {}", run.labels[timeline[id].name],
                     id.rank == seen_from.rank ? timeline.track_of(id).name : timeline.ranks[id.rank].name);
}

void add_communication(const Run& run, SliceId id, Facts& facts) {
  const Trace& trace = run.trace;
  const Slice& slice = trace.timeline[id];
  const Overlap overlap = overlap_in(trace.phases[id.rank], slice.time());
  facts.emplace_back("hidden", duration_text(overlap.in(State::overlapped)));
  for (const State state : exposed_states) {
    if (overlap.in(state) > 0)
      facts.emplace_back("exposed", fmt::format("{}: {}", duration_text(overlap.in(state)), name_of(state).text));
  }
  if (const int64_t bytes = trace.timeline.details.number(slice.details, "bytes", 0);
      bytes > 0 && slice.duration_ns() > 0) {
    facts.emplace_back("size", fmt::format("{} at {:.1f} GB/s", format_bytes(static_cast<double>(bytes)),
                                           static_cast<double>(bytes) / static_cast<double>(slice.duration_ns())));
  }
  if (!trace.collective_of.contains(id)) return;
  const TracedCollective& call = trace.collectives[trace.collective_of.at(id)];
  facts.emplace_back("collective",
                     call.op + (call.bytes > 0 ? " of " + format_bytes(static_cast<double>(call.bytes)) : ""));
  facts.emplace_back(
      "transfer",
      duration_text(call.transfer_ns) +
          (call.bus_bandwidth() > 0 ? fmt::format(", {:.1f} GB/s of bus bandwidth", call.bus_bandwidth() / 1e9) : ""));
}

Description describe_run_of_items(const RowKey& row, const Item& item) {
  using Kind = RowKey::Kind;
  Description result{
      fmt::format("{} {}, too narrow to draw", item.count, row.kind == Kind::track ? "slices" : "changes"),
      {{"over", duration_text(item.time.size())}}};
  for (size_t place = 0; row.kind != Kind::counter && place < item.ns.size(); ++place) {
    if (item.ns[place] > 0)
      result.facts.emplace_back(paint_of(item.activities[place]).name, duration_text(std::llround(item.ns[place])));
  }
  result.facts.emplace_back("click", "to zoom in");
  return result;
}

}  // namespace

std::string duration_text(int64_t nanoseconds) {
  auto value = static_cast<double>(nanoseconds);
  size_t unit = 0;
  for (; std::abs(value) >= 1000 && unit < 3; ++unit) value /= 1000;
  const int decimals = unit == 0 ? 0 : std::abs(value) >= 100 ? 1 : std::abs(value) >= 10 ? 2 : 3;
  return nanoseconds == 0 ? "0"
                          : fmt::format("{:.{}f} {}", value, decimals, std::array{"ns", "us", "ms", "s"}.at(unit));
}

std::string percent_text(double part, double whole) {
  return fmt::format("{:.0f}%", whole > 0 ? 100 * part / whole : 0);
}

std::string figure_of(const Scene& scene, const RowKey& row) {
  const Run& run = *scene.runs()[row.run];
  if (row.kind == RowKey::Kind::counter) {
    const CounterStrip& counter = run.ranks[row.rank].counters[row.index];
    if (counter.unit.starts_with('%')) return fmt::format("peak {:.0f}{}", counter.peak, counter.unit);
    const std::string limit = counter.limit > 0 ? fmt::format(" of {:.3g}", counter.limit) : "";
    return std::string(trim(fmt::format("peak {:.3g}{} {}", counter.peak, limit, counter.unit)));
  }
  if (row.kind != RowKey::Kind::rank) return "";
  const Overlap& overlap = run.ranks[row.rank].figures.overlap;
  const int64_t idle_ns = run.trace.work.size() - overlap.busy_ns();
  if (std::max(idle_ns, overlap.exposed_ns()) <= 0) return "";
  return (idle_ns > overlap.exposed_ns() ? "idle " : "exposed ") +
         percent_text(real(std::max(idle_ns, overlap.exposed_ns())), real(run.trace.work.size()));
}

std::string caption_of(const Run& run, SliceId id) {
  const Slice& slice = run.timeline()[id];
  const Activity activity = run.activity_of(id);
  // A library's kernel has a long name that may serve every collective.
  if (activity >= Activity::all_reduce && activity <= Activity::send_receive && !run.timeline().is_own)
    return paint_of(activity).name;
  if (!is_a_pass(activity)) return run.labels[slice.name];
  // Each detail of a pass reads "micro-batch 3, stage 1".
  std::vector<std::string> numbers;
  for (const auto& [key, value] : run.timeline().details.all(slice.details)) {
    const std::vector<std::string> words = split(value, " ,");
    if (words.size() > 1 && words[0] == "micro-batch" && std::ranges::count(numbers, words[1]) == 0)
      numbers.push_back(printable(words[1]));
  }
  return numbers.empty() || run.timeline().track_of(id).slices.size() == 1 ? run.labels[slice.name]
                                                                           : join(numbers, "+");
}

std::string summary_of(const Run& run) {
  const auto number = [&](const std::string& key) {
    const auto found = run.timeline().simulation.find(key);
    return found == run.timeline().simulation.end() ? 0 : std::strtod(found->second.c_str(), nullptr);
  };
  std::string summary = duration_text(run.trace.work.size());
  if (const double rate = number("tokens_per_s"); rate > 0)
    summary +=
        fmt::format(", {} tokens/s", fmt::group_digits(static_cast<uint64_t>(std::llround(std::min(rate, 1e18)))));
  if (const double share = number("mfu"); share > 0) summary += fmt::format(", MFU {:.1f}%", 100 * share);
  return summary;
}

std::vector<std::string> verdict_lines(const replay::Diagnosis& diagnosis) {
  std::vector<std::string> lines;
  if (diagnosis.verdict) lines.push_back(diagnosis.verdict->sentence());
  for (const replay::Change& change : diagnosis.changes) {
    lines.push_back(fmt::format("{:.2f}x ({:.2f} - {:.2f}): {}. To see it: view replay FILE {}", change.speedup,
                                change.low, change.high, change.name, change.flags));
  }
  lines.insert(lines.end(), diagnosis.warnings.begin(), diagnosis.warnings.end());
  return lines;
}

Description describe(const Run& run, SliceId id, bool in_full) {
  const Timeline& timeline = run.timeline();
  const Slice& slice = timeline[id];
  Description result{run.labels[slice.name]};
  Facts& facts = result.facts;
  facts.emplace_back(std::string(paint_of(run.activity_of(id)).name) + (slice.is_fused ? ", fused" : ""),
                     fmt::format("{}, from {}", duration_text(slice.duration_ns()), duration_text(slice.start_ns)));
  if (slice.kind == SliceKind::communication) add_communication(run, id, facts);
  for (const Link& link : links_to(timeline, id)) {
    constexpr std::array verbs{"launched by", "waited for", "seems to wait for", "released by", "last to arrive"};
    facts.emplace_back(verbs.at(static_cast<size_t>(link.kind)), name_and_place(run, link.from, id));
  }
  for (const SliceId op : ops_behind(timeline, id)) {
    const std::string_view shapes = timeline.details.value(timeline[op].details, "Input Dims");
    if (shapes.empty()) continue;
    facts.emplace_back("op", fmt::format("{} {}", run.labels[timeline[op].name], printable(shapes)));
    break;
  }
  if (run.on_path.contains(id)) facts.emplace_back("critical path", "yes");
  if (!in_full) return result;
  if (timeline.names[slice.name] != result.title) facts.emplace_back("name", printable(timeline.names[slice.name]));
  for (const auto& [key, value] : timeline.details.all(slice.details))
    facts.emplace_back(printable(key), printable(value));
  return result;
}

Description describe(const Scene& scene, const RowKey& row, const Item& item) {
  const Run& run = *scene.runs()[row.run];
  const std::pair<std::string, std::string> length{"for", duration_text(item.time.size())};
  if (item.count > 1) return describe_run_of_items(row, item);
  if (row.kind == RowKey::Kind::track)
    return describe(run, {row.rank, row.index, static_cast<int32_t>(item.first)}, false);
  if (row.kind == RowKey::Kind::host) return describe(run, run.ranks[row.rank].host_line[item.first].frame, false);
  if (row.kind == RowKey::Kind::path) {
    const PathStep& step = run.path.steps[item.first];
    return {replay::path_part_names.at(static_cast<size_t>(step.part)),
            {length, {step.part >= PathStep::Part::host ? "before" : "in", name_and_place(run, step.slice, {-1})}}};
  }
  if (row.kind == RowKey::Kind::counter) {
    const Counter& counter = run.timeline().ranks[row.rank].counters[row.index];
    return {counter.name, {{"value", fmt::format("{:.4g}", counter.samples[item.first].second)}, length}};
  }
  if (item.activities[0] == Activity::idle) return {"idle", {length}};
  const State state = run.trace.phases[row.rank][item.first].state;
  return {fmt::format("{}{}", state >= State::exposed ? "exposed: " : "", name_of(state).text), {length}};
}

}  // namespace fusesim::viewer
