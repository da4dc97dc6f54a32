#include <nlohmann/json.hpp>

#include "fusesim/base/text.hpp"
#include "fusesim/base/writing.hpp"
#include "fusesim/commands/all_commands.hpp"
#include "fusesim/commands/common/output.hpp"
#include "fusesim/commands/common/trace_options.hpp"
#include "fusesim/commands/verdict_output.hpp"
#include "fusesim/traces/chrome_trace.hpp"

namespace fusesim::commands {
namespace {

using replay::Gain;
using replay::Workload;

struct ReplayResult {
  Workload workload;
  Flags what_if;
  Seconds baseline;
  replay::Replayed changed;
  std::vector<Gain> gains;
  std::pair<Seconds, Seconds> range;
  replay::Diagnosis diagnosis;

  bool fuses() const { return what_if.contains("fuse") || what_if.contains("fuse-only"); }
  bool changes_machine() const {
    return what_if.contains("set") ||
           (what_if.contains("system") && (what_if.at("system") != workload.system || !workload.settings.empty()));
  }
};

double speedup(Seconds before, Seconds after) { return after > Seconds{} ? before / after : 1; }

Json to_json(const ReplayResult& result) {
  const Workload& workload = result.workload;
  const auto [beside, shaped] = fusable_shares(workload);
  Json document = json_document("replay");
  document.update({{"ranks", workload.recorded.ranks.size()},
                   {"from", workload.system},
                   {"from_set", workload.settings},
                   {"what_if", result.what_if},
                   {"measured_us", workload.measured ? Json(json_microseconds(*workload.measured)) : Json()},
                   {"replayed_us", json_microseconds(result.baseline)},
                   {"time_us", json_microseconds(result.changed.span)},
                   {"low_us", json_microseconds(result.range.first)},
                   {"high_us", json_microseconds(result.range.second)},
                   {"speedup", speedup(result.baseline, result.changed.span)},
                   {"modelled_share", result.changed.modelled_share},
                   {"fusion", {{"fused", result.changed.fused}, {"neighbour_share", beside}, {"shape_share", shaped}}},
                   {"contention_strength", nullptr},
                   {"gains", Json::array()},
                   {"warnings", workload.assumptions}});
  if (const auto& found = workload.contention; found && found->strength)
    document["contention_strength"] = *found->strength;
  for (const Gain& gain : result.gains)
    document["gains"].push_back({{"flags", gain.flags},
                                 {"time_us", json_microseconds(gain.span)},
                                 {"speedup", speedup(result.changed.span, gain.span)}});
  add_diagnosis(document, result.diagnosis);
  return document;
}

void print_text(const ReplayResult& result) {
  const Workload& workload = result.workload;
  const Seconds span = result.changed.span;
  fmt::print("{}: {} rank(s) on {}{}\n", printable(workload.recorded.title), workload.recorded.ranks.size(),
             workload.system.empty() ? "an unknown system" : printable(workload.system),
             workload.settings.empty() ? "" : " with " + printable(workload.settings));
  print_diagnosis(result.diagnosis, "add");
  fmt::print("\n");
  Rows rows;
  if (workload.measured) rows.push_back({"measured", format_time(*workload.measured), ""});
  rows.push_back({"replayed", format_time(result.baseline), ""});
  if (span != result.baseline || !result.what_if.empty())
    rows.push_back({"what-if", format_time(span), fmt::format("{:.2f}x", speedup(result.baseline, span))});
  fmt::print("{}\n", format_table(rows, "<>>"));
  if (result.changes_machine())
    fmt::print("{:.0f}% of the devices' time went through the cost models; {:.0f}% was scaled by peak rates.\n\n",
               100 * result.changed.modelled_share, 100 * (1 - result.changed.modelled_share));
  if (const auto [low, high] = result.range; high > 1.01 * low) {
    std::vector<std::string> doubts;
    if (result.changes_machine() || !workload.measured) doubts.emplace_back("the new times are predicted or scaled");
    if (!result.changed.stretches.empty()) doubts.emplace_back("contention is modelled");
    if (result.fuses()) doubts.emplace_back("a fusion's gain is predicted");
    if (result.what_if.contains("launch")) doubts.emplace_back("a graph may not remove the host's long stalls");
    fmt::print("{}\n\n", wrap(fmt::format("Its interval is {} to {} ({:.2f}x to {:.2f}x), since {}.", format_time(low),
                                          format_time(high), speedup(result.baseline, low),
                                          speedup(result.baseline, high), join(doubts, ", and "))));
  }
  if (result.fuses()) {
    const auto [beside, shaped] = fusable_shares(workload);
    fmt::print("{}\n\n",
               wrap(fmt::format("{:.0f}% of the collectives' time lies beside a GEMM or a norm, and {:.0f}% has "
                                "the shapes to fuse; {} collective(s) gain by it.",
                                100 * beside, 100 * shaped, result.changed.fused)));
  }
  rows = {{"what would gain most", "span", "speed-up"}};
  for (const Gain& gain : result.gains)
    rows.push_back({gain.flags, format_time(gain.span), fmt::format("{:.2f}x", speedup(span, gain.span))});
  fmt::print("{}", format_table(rows, "<>>"));
  print_warnings({workload.assumptions.begin(), workload.assumptions.end()});
}

ReplayResult run_replay(const Arguments& arguments) {
  engine::Worker worker;
  Catalog catalog;
  replay::Costs costs(catalog, worker);
  const Flags what_if = replay_what_if(arguments);
  const auto trace = arguments.option("trace");
  ReplayResult result{read_workload(arguments.operands, name_patterns(arguments), what_if, costs), what_if};
  const Workload& workload = result.workload;
  if (result.fuses() && workload.recorded.is_own)
    fail("--fuse: it needs a profiler's trace; for an op of fusesim's, ask predict");
  result.baseline = replay::replay(workload, {}, costs).span;
  result.changed = replay::replay(workload, what_if, costs);
  result.gains = gains(workload, what_if, costs);
  result.range = span_range(workload, what_if, result.changed, costs);
  result.diagnosis = {verdict_of(workload, result.changed), best_changes(workload, what_if, result.gains, costs)};
  if (trace) write_file(*trace, to_chrome_trace(replayed_timeline(workload, result.changed)));
  return result;
}

}  // namespace

Command replay_command() {
  return {
      .name = "replay",
      .summary = "Replays a profile or a Chakra trace under what-ifs, and ranks what would gain most",
      .run = answering(run_replay),
      .examples = {"fusesim replay profiles/ --set network.bandwidth=2x",
                   "fusesim replay rank0.json.gz --system b200-sxm --fuse", "fusesim replay chakra/ --system h100-sxm"},
      .operands = Command::Operands::several,
      .operand = {"FILE", "", "profiles or Chakra's .et files, one a rank, or a folder of them"},
      .query_flags = Command::QueryFlags::only_set,
      .options = with_name_options(with_replay_options(
          {{"system", "NAME|FILE", "another machine to run on"},
           {"ranks-per-node", "COUNT", "of the profiled job (default: what the profile shows, else its system's)"},
           {"launch", "graph", "the host takes no time"},
           output_flag("trace", "FILE", "writes the replayed timeline")}))};
}

}  // namespace fusesim::commands
