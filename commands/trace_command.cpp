#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/statistics.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/commands/all_commands.hpp"
#include "fusesim/commands/common/output.hpp"
#include "fusesim/commands/common/trace_options.hpp"
#include "fusesim/commands/verdict_output.hpp"
#include "fusesim/models/system/catalog.hpp"
#include "fusesim/traces/read/read_trace.hpp"

namespace fusesim::commands {
namespace {

constexpr size_t widest_name = 64;
constexpr size_t most_stragglers = 5;

struct TraceResult {
  Trace trace;
  Windows windows;
  std::vector<RankFigures> ranks;
  std::vector<KernelTotal> kernels;
  std::vector<const TracedCollective*> collectives;
  std::vector<Straggler> stragglers;
  std::optional<replay::CriticalPath> path;
  replay::Diagnosis diagnosis;
  std::vector<std::string> warnings;

  int rank_at(int position) const { return trace.timeline.ranks[position].rank; }
};

std::string time(int64_t nanoseconds) { return format_nanoseconds(nanoseconds); }
double microseconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; }

const char* kind_of(const KernelTotal& total) {
  return total.is_fused ? "both" : slice_kind_names.at(static_cast<size_t>(total.kind));
}

void print_ranks(const TraceResult& result) {
  const bool any_fused = std::ranges::any_of(result.ranks, &RankFigures::fused_ns);
  Rows rows{{"rank", "kernels", "span", "compute", "comm", "overlapped", "exposed", "idle",
             any_fused ? "in fused kernels" : ""}};
  Rows causes{{"exposed, because"}};
  for (const State state : exposed_states) causes.front().emplace_back(name_of(state).text);
  for (int position = 0; position < std::ssize(result.ranks); ++position) {
    const RankFigures& rank = result.ranks[position];
    const Overlap& overlap = rank.overlap;
    const std::string name = printable(result.trace.timeline.ranks[position].name);
    rows.push_back({name, std::to_string(rank.kernels), time(rank.span.size()), time(overlap.compute_ns()),
                    time(overlap.communication_ns()), time(overlap.in(State::overlapped)), time(overlap.exposed_ns()),
                    time(rank.idle_ns()), any_fused ? time(rank.fused_ns) : ""});
    if (overlap.exposed_ns() == 0) continue;
    causes.push_back({name});
    for (const State state : exposed_states) causes.back().push_back(time(overlap.in(state)));
  }
  fmt::print("\n{}", format_table(rows, "<>>>>>>>>"));
  if (causes.size() > 1) fmt::print("\n{}", format_table(causes, "<>>>>"));
}

void print_kernels(const TraceResult& result) {
  Rows rows{{"top kernels, over all ranks", "kind", "calls", "total", "each"}};
  for (const KernelTotal& total : result.kernels) {
    rows.push_back({total.name.size() > widest_name ? total.name.substr(0, widest_name - 3) + "..." : total.name,
                    kind_of(total), std::to_string(total.calls), time(total.total_ns),
                    time(total.total_ns / total.calls)});
  }
  fmt::print("\n{}", format_table(rows, "<<>>>"));
}

/// Calls of one op, size and group share a row.
void print_collectives(const TraceResult& result) {
  std::map<std::tuple<std::string, int64_t, int, std::string>, std::vector<const TracedCollective*>> alike;
  for (const TracedCollective* call : result.collectives)
    alike[{call->op, -call->bytes, call->ranks, call->group}].push_back(call);
  if (alike.empty()) return;
  Rows rows{{"collective", "size", "ranks", "calls", "median transfer", "bus bandwidth", "mean wait for peers"}};
  for (const auto& [key, calls] : alike) {
    std::vector<Sample> times;
    int64_t waited = 0;
    int64_t members = 0;
    for (const TracedCollective* call : calls) {
      times.push_back({static_cast<double>(call->transfer_ns)});
      for (const SliceId member : call->members) waited += result.trace.waiting_ns(member);
      members += std::ssize(call->members);
    }
    TracedCollective median = *calls.front();
    median.transfer_ns = std::llround(quantile(times, 0.5));
    rows.push_back({median.op, median.bytes > 0 ? format_bytes(static_cast<double>(median.bytes)) : "?",
                    median.ranks > 0 ? fmt::format("{}{}", median.ranks, median.ranks_are_assumed ? "?" : "") : "?",
                    std::to_string(calls.size()), time(median.transfer_ns),
                    median.bus_bandwidth() > 0 ? fmt::format("{:.2f} GB/s", median.bus_bandwidth() / 1e9) : "",
                    members > std::ssize(calls) ? time(waited / members) : ""});
  }
  fmt::print("\n{}", format_table(rows, "<>>>>>>"));
}

void print_text(const TraceResult& result) {
  const Timeline& timeline = result.trace.timeline;
  const std::vector<int64_t> steps = steps_of(result.trace);
  fmt::print("{}: {} rank{}{}{}, {} long{}\n", timeline.title, timeline.ranks.size(),
             timeline.ranks.size() == 1 ? "" : "s",
             timeline.world_size > std::ssize(timeline.ranks) ? fmt::format(" of {}", timeline.world_size) : "",
             timeline.device.empty() ? "" : " on " + timeline.device, time(result.trace.time.end),
             steps.size() > 1 ? fmt::format(", steps {} to {}", steps.front(), steps.back()) : "");
  print_diagnosis(result.diagnosis, "run `fusesim replay` with");
  print_ranks(result);
  print_kernels(result);
  print_collectives(result);
  Rows stragglers{{"stragglers", "last to arrive", "others waited"}};
  for (const Straggler& straggler :
       std::span(result.stragglers).first(std::min(result.stragglers.size(), most_stragglers))) {
    stragglers.push_back({fmt::format("rank {}", result.rank_at(straggler.rank)),
                          fmt::format("{} of {}", straggler.times_last, result.collectives.size()),
                          time(straggler.caused_ns)});
  }
  if (stragglers.size() > 1) fmt::print("\n{}", format_table(stragglers, "<>>"));
  print_warnings(result.warnings);
}

Json json_of(const RankFigures& rank, int number) {
  const Overlap& overlap = rank.overlap;
  Json entry{{"rank", number},
             {"kernels", rank.kernels},
             {"span_us", microseconds(rank.span.size())},
             {"compute_us", microseconds(overlap.compute_ns())},
             {"comm_us", microseconds(overlap.communication_ns())},
             {"overlap_us", microseconds(overlap.in(State::overlapped))},
             {"exposed_comm_us", microseconds(overlap.exposed_ns())},
             {"idle_us", microseconds(rank.idle_ns())},
             {"fused_us", microseconds(rank.fused_ns)}};
  for (const State state : exposed_states) entry["exposed_by_us"][name_of(state).key] = microseconds(overlap.in(state));
  return entry;
}

Json to_json(const TraceResult& result) {
  const Timeline& timeline = result.trace.timeline;
  Json document = json_document("trace-summary");
  document.update({{"title", timeline.title}, {"device", timeline.device}, {"steps", steps_of(result.trace)}});
  for (const char* list : {"ranks", "top_kernels", "collectives", "stragglers"}) document[list] = Json::array();
  for (int position = 0; position < std::ssize(result.ranks); ++position)
    document["ranks"].push_back(json_of(result.ranks[position], result.rank_at(position)));
  for (const KernelTotal& total : result.kernels) {
    document["top_kernels"].push_back({{"name", total.name},
                                       {"kind", kind_of(total)},
                                       {"calls", total.calls},
                                       {"total_us", microseconds(total.total_ns)}});
  }
  const auto if_known = [](auto value) { return value > 0 ? Json(value) : Json(); };
  for (const TracedCollective* call : result.collectives) {
    document["collectives"].push_back({{"op", call->op},
                                       {"library", call->library.empty() ? Json() : Json(call->library)},
                                       {"bytes", if_known(call->bytes)},
                                       {"ranks", if_known(call->ranks)},
                                       {"ranks_traced", call->members.size()},
                                       {"start_us", microseconds(timeline[call->last_to_arrive].start_ns)},
                                       {"transfer_us", microseconds(call->transfer_ns)},
                                       {"bus_bytes_per_s", if_known(call->bus_bandwidth())},
                                       {"last_rank", result.rank_at(call->last_to_arrive.rank)}});
  }
  for (const Straggler& straggler : result.stragglers) {
    document["stragglers"].push_back({{"rank", result.rank_at(straggler.rank)},
                                      {"times_last", straggler.times_last},
                                      {"others_waited_us", microseconds(straggler.caused_ns)}});
  }
  for (size_t part = 0; result.path && part < replay::path_part_names.size(); ++part) {
    document["critical_path_us"][replay::path_part_names.at(part)] = microseconds(result.path->part_ns.at(part));
  }
  add_diagnosis(document, result.diagnosis);
  document["warnings"] = result.warnings;
  return document;
}

TraceResult run_trace(const Arguments& arguments) {
  const auto top =
      at_place("--top", [&] { return parse_integer(arguments.option("top").value_or("10"), 1, 1'000'000); });
  TraceResult result;
  result.trace = analyse(read_trace(arguments.operands, name_patterns(arguments), result.warnings));
  const Trace& trace = result.trace;
  if (std::ranges::all_of(trace.phases, &std::vector<Phase>::empty) && !trace.timeline.is_own) {
    print_warnings(result.warnings);
    fail("{}: it records no work of a device{}, or look at the host with `fusesim view`",
         printable(arguments.subject()),
         result.warnings.empty() ? "; profile with ProfilerActivity.CUDA"
                                 : " as far as it could be read; get a whole file");
  }
  result.windows = chosen_windows(arguments, trace);
  for (int rank = 0; rank < std::ssize(result.windows); ++rank)
    result.ranks.push_back(figures_of(trace, rank, result.windows[rank]));
  result.kernels = kernel_totals(trace, result.windows);
  result.kernels.resize(std::min<size_t>(result.kernels.size(), top));
  result.collectives = collectives_in(trace, result.windows);
  result.stragglers = stragglers_in(trace, result.windows);
  const bool is_whole = !arguments.has("step") && !arguments.has("window");
  engine::Worker worker;
  Catalog catalog;
  replay::Costs costs(catalog, worker);
  const Range window{std::ranges::min(result.windows, {}, &Range::begin).begin,
                     std::ranges::max(result.windows, {}, &Range::end).end};
  result.diagnosis = replay::diagnose(trace, &costs, is_whole ? std::nullopt : std::optional(window));
  if (is_whole) result.path = result.diagnosis.verdict.value_or(replay::Verdict{}).path;
  std::ranges::copy(result.diagnosis.warnings, std::back_inserter(result.warnings));
  if (std::ranges::any_of(result.collectives, [](const auto* call) {
        return call->op != "send-recv" && std::ssize(call->members) < call->ranks;
      })) {
    result.warnings.emplace_back(
        "some collectives are not traced on all their ranks, so their transfer times hold waiting for the others");
  }
  return result;
}

}  // namespace

Command trace_command() {
  return {.name = "trace",
          .summary = "Says what limits a profile and what to try, and how much of its communication is exposed",
          .run = answering(run_trace),
          .examples = {"fusesim trace profiles/ --step 10",
                       "fusesim trace rank0.json.gz --window 10ms:25ms --comm my_all_reduce"},
          .operands = Command::Operands::several,
          .operand = {"FILE", "", "Chrome-trace JSON, Nsight's SQLite or rocprofv3's output, or a folder of ranks"},
          .options = with_trace_options({{"top", "COUNT", "kernels to list (default 10)"}})};
}

}  // namespace fusesim::commands
