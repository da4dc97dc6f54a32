#include "fusesim/commands/prediction_output.hpp"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/commands/common/output.hpp"
#include "fusesim/traces/text_timeline.hpp"

namespace fusesim::commands {
namespace {

constexpr int timeline_width = 88;

void print_losses(const Prediction& prediction, const Losses& losses) {
  const ScheduleResult& result = prediction.schedules[losses.schedule];
  const Seconds gap = result.time - prediction.perfect();
  const bool is_composite = prediction.query.op->parts(prediction.query).is_composite();
  fmt::print("Perfect overlap would take {} ({:.2f}x): the {} alone takes {}, the {} {}{}.\n",
             format_time(prediction.perfect()), prediction.schedules.front().time / prediction.perfect(),
             is_composite ? "computation" : "GEMM", format_time(prediction.gemm),
             is_composite ? "communication" : "collective", format_time(prediction.communication),
             prediction.bubble > Seconds{} ? ", and the bubble shrinks with them" : "");
  fmt::print("{} takes {} {}:\n", result.kind->name, format_time(abs(gap)),
             gap < Seconds{} ? "less, since its own collective is faster" : "more");
  const auto time = [](Seconds value) { return format_time(abs(value) < Microseconds(0.05) ? Seconds{} : value); };
  const Rows rows{
      {"waves", time(losses.waves), "partial waves, fixed tiles, weights read again"},
      {"SMs", time(losses.sms), "held by communication"},
      {"memory", time(losses.memory), "kernels and transfers slow each other"},
      {"power", time(losses.power), "transfers lower the clock"},
      {"launches", time(losses.launches),
       losses.launches < Microseconds(-0.05) ? "its start-ups and latencies are shorter than the collective's"
                                             : "host, barriers, start-ups and latencies paid again"},
      {"pipeline", time(losses.pipeline),
       losses.pipeline < Microseconds(-0.05) ? "its transfers beat the collective's"
                                             : "the first and last piece, smaller messages, extra kernels"}};
  fmt::print("{}\n", format_table(rows, "<><", "  "));
}

void print_splits(const Prediction& prediction) {
  Rows rows{{"schedule", "its collective alone", "gain by that", "gain by overlap"}};
  for (const ScheduleResult& result : prediction.schedules) {
    if (!result.split) continue;
    rows.push_back({result.kind->name, format_time(result.split->collective),
                    fmt::format("{:.2f}x", result.split->by_collective),
                    fmt::format("{:.2f}x", result.split->by_overlap)});
    if (!result.split->by_even_work) continue;
    rows.front().resize(5, "gain by even work");
    rows.back().push_back(fmt::format("{:.2f}x", *result.split->by_even_work));
  }
  fmt::print("{}\n", format_table(rows, "<>>>>"));
}

void print_routing(const ScheduleResult& chosen, const RoutingEffects& effects) {
  const Imbalance& imbalance = effects.imbalance;
  fmt::print(
      "The busiest expert has {:.2f} times the mean load. The busiest rank, {}, has {:.2f} times: {} rows. Rank {} "
      "is slowest.\n",
      imbalance.among_experts, imbalance.busiest_rank, imbalance.among_ranks, imbalance.busiest_rows,
      chosen.timeline.rank);
  Rows rows;
  const auto add = [&](const std::string& change, std::optional<Seconds> time) {
    if (time > Seconds{})
      rows.push_back({fmt::format("{} with {}", chosen.kind->name, change), format_time(*time),
                      fmt::format("{:.2f}x", chosen.time / *time)});
  };
  add("balanced routing", effects.if_balanced);
  add(fmt::format("--redundant {}", effects.copies), effects.with_copies);
  fmt::print("{}\n", format_table(rows, "<>>", "  "));
}

/// The model's FLOPs a second on each device, without those that are recomputed.
double flops_a_device(const Job& job, double flops, Seconds time) { return flops / time.count() / job.devices; }

double peak_of(const Query& query) { return query.system->device.peak(query.dtype); }

void print_time_splits(const Prediction& prediction) {
  constexpr std::array names{"compute",
                             "exposed tensor parallelism",
                             "exposed context parallelism",
                             "exposed expert parallelism",
                             "exposed sends between stages",
                             "exposed data parallelism",
                             "waiting for the slowest rank",
                             "pipeline bubble",
                             "waiting for the host"};
  Rows rows{{"where the time goes"}};
  for (const ScheduleResult& result : prediction.schedules)
    rows.front().insert(rows.front().end(), {result.kind->name, ""});
  for (size_t part = 0; part < names.size(); ++part) {
    std::vector<std::string> row{names.at(part)};
    double largest = 0;
    for (const ScheduleResult& result : prediction.schedules) {
      const Seconds time = result.time_split[part].second;
      row.insert(row.end(), {format_time(time), fmt::format("{:.1f}%", 100 * time / result.time)});
      largest = std::max(largest, time / result.time);
    }
    if (largest >= 5e-4) rows.push_back(std::move(row));
  }
  fmt::print("{}\n", format_table(rows, "<>>>>"));
}

void print_job(const Prediction& prediction) {
  print_time_splits(prediction);
  const Job job = prediction.query.op->job(prediction.query);
  Rows rows{{"part", "times"}};
  // Another schedule may have another busiest stage, and so other parts.
  for (size_t column = 0; column < prediction.schedules.size(); ++column) {
    rows.front().push_back(prediction.schedules[column].kind->name);
    for (const auto& [section, time] : prediction.schedules[column].sections) {
      if (time == Seconds{}) continue;
      auto row = std::ranges::find(rows, section.name, [](const auto& cells) { return cells.front(); });
      if (row == rows.end())
        row = rows.insert(row, {section.name, fmt::format("{:.0f}", std::ceil(section.repeats - 1e-6))});
      row->resize(2 + column);
      row->push_back(format_time(time));
    }
  }
  Rows rates{{"tokens a second a device", ""}, {"TFLOP/s a device", ""}, {"MFU", ""}};
  const double flops = job.flops();
  for (const ScheduleResult& result : prediction.schedules) {
    const double rate = flops_a_device(job, flops, result.time);
    rates[0].push_back(fmt::format("{:.1f}", job.throughput(result.time)));
    rates[1].push_back(fmt::format("{:.1f}", rate / 1e12));
    rates[2].push_back(fmt::format("{:.1f}%", 100 * rate / peak_of(prediction.query)));
  }
  rows.insert(rows.end(), rates.begin(), rates.end());
  for (auto& row : rows) row.resize(rows.front().size());
  fmt::print("{}\n", format_table(rows, "<>>>"));
  if (prediction.choices.empty()) return;
  const Seconds saved = prediction.schedules.front().time - prediction.schedules.back().time;
  // Where one place loses what another gains, neither has a share of the whole.
  const bool splits_gain = saved > Seconds{} && std::ranges::none_of(prediction.choices, [](const ChoiceGain& choice) {
                             return choice.saved < Seconds{};
                           });
  rows = {{"place", "schedule", "saves", splits_gain ? "of the gain" : ""}};
  for (const auto& [place, option, own] : prediction.choices)
    rows.push_back({place, option, format_time(own), splits_gain ? fmt::format("{:.0f}%", 100 * own / saved) : ""});
  fmt::print("{}\n", format_table(rows, "<<>>"));
}

void add_job(const Prediction& prediction, Json& document) {
  const Job job = prediction.query.op->job(prediction.query);
  Json layout;
  for (const auto& [name, degree] : job.degrees) layout[name] = degree;
  for (const auto& [name, is_on] : job.switches) layout[name] = is_on;
  const double flops = job.flops();
  const auto add_rates = [&](const ScheduleResult& result, Json& entry) {
    const double rate = flops_a_device(job, flops, result.time);
    entry.update({{"tokens_per_s_per_device", job.throughput(result.time)},
                  {"tflops_per_device", rate / 1e12},
                  {"mfu", rate / peak_of(prediction.query)}});
    for (const auto& [name, time] : result.time_split) entry["split_us"][name] = json_microseconds(time);
  };
  add_rates(prediction.schedules[prediction.chosen], document);
  document.update({{"model", job.model},
                   {"parameters", job.parameters},
                   {"flops", flops},
                   {"tokens", job.tokens},
                   {"layout", layout},
                   {"bubble_us", json_microseconds(prediction.bubble)},
                   {"fits", job.memory <= prediction.query.system->device.memory_size},
                   {"fusions", Json::array()}});
  document["memory_bytes"]["total"] = std::round(job.memory);
  for (const auto& [name, bytes] : job.memory_parts) document["memory_bytes"][name] = std::round(bytes);
  for (const auto& [place, option, saved] : prediction.choices)
    document["fusions"].push_back({{"place", place}, {"schedule", option}, {"saved_us", json_microseconds(saved)}});
  for (size_t index = 0; index < prediction.schedules.size(); ++index) {
    Json& schedule = document["schedules"][index];
    schedule["bubble_us"] = json_microseconds(prediction.schedules[index].bubble);
    add_rates(prediction.schedules[index], schedule);
    for (const auto& [section, time] : prediction.schedules[index].sections)
      schedule["parts"].push_back(
          {{"name", section.name}, {"repeats", section.repeats}, {"time_us", json_microseconds(time)}});
  }
}

Json json_of(GemmShape shape) { return {{"m", shape.m}, {"n", shape.n}, {"k", shape.k}}; }

Json json_of(const ScheduleResult& result) {
  const auto rounded = [](double speedup) { return std::round(speedup * 1e9) / 1e9; };
  Json knobs = Json::object();
  for (const auto& [name, value] : result.knobs) knobs[name] = value;
  Json entry{{"name", result.kind->name},
             {"time_us", json_microseconds(result.time)},
             {"low_us", json_microseconds(result.low)},
             {"high_us", json_microseconds(result.high)},
             {"speedup", rounded(result.speedup)},
             {"speedup_low", rounded(result.least_speedup())},
             {"speedup_high", rounded(result.most_speedup())},
             {"exposed_comm_us", json_microseconds(result.exposed)},
             {"bound", name_of(result.bound)},
             {"evidence", name_of(result.evidence)},
             {"slowest_rank", result.timeline.rank},
             {"simulated_ranks", result.simulated_ranks},
             {"knobs", knobs}};
  if (const auto& split = result.split) {
    entry.update({{"collective_us", json_microseconds(split->collective)},
                  {"collective_speedup", rounded(split->by_collective)},
                  {"overlap_speedup", rounded(split->by_overlap)}});
    if (split->by_even_work) entry["even_work_speedup"] = rounded(*split->by_even_work);
  }
  return entry;
}

Json json_of(const RoutingEffects& effects) {
  const Imbalance& imbalance = effects.imbalance;
  Json result{{"expert_imbalance", imbalance.among_experts},
              {"rank_imbalance", imbalance.among_ranks},
              {"busiest_rank", imbalance.busiest_rank},
              {"busiest_rank_rows", imbalance.busiest_rows}};
  if (effects.if_balanced) result["balanced_us"] = json_microseconds(*effects.if_balanced);
  if (effects.with_copies)
    result.update({{"redundant", effects.copies}, {"redundant_us", json_microseconds(*effects.with_copies)}});
  return result;
}

}  // namespace

void print_shapes(const Query& query) {
  const Parts parts = query.op->parts(query);
  const Placement placement = query.placement;
  std::string where = query.system->name;
  if (parts.collective || !query.has_one_schedule() || query.routing)
    where += fmt::format(", {} rank{}", placement.ranks, placement.ranks == 1 ? "" : "s");
  if (placement.stride > 1) where += fmt::format(" {} apart", placement.stride);
  if (query.machines > 1) where += fmt::format(" on {} nodes", query.machines);
  if (query.machines > placement.nodes()) {
    where += fmt::format(" in {} scale-up domain{}", placement.nodes(), placement.nodes() == 1 ? "" : "s");
  }
  fmt::print("{} on {}, {}{}\n", query.op->name, where, fusesim::name_of(query.dtype),
             query.eager ? ", launched eagerly" : "");

  const auto shape_text = [](GemmShape shape) { return fmt::format("M {} x N {} x K {}", shape.m, shape.n, shape.k); };
  Rows rows;
  if (parts.gemm) rows.push_back({parts.collective ? "global" : "shape", shape_text(query.shape())});
  if (parts.gemm && parts.collective) rows.push_back({"per rank", shape_text(*parts.gemm)});
  if (query.op->describe) {
    for (const auto& [heading, text] : query.op->describe(query)) rows.push_back({heading, text});
  }
  if (parts.collective && placement.ranks > 1) {
    rows.push_back({fusesim::name_of(parts.collective->collective),
                    fmt::format("{} ({})", format_bytes(parts.collective->bytes),
                                describe_choice(*query.system, *parts.collective, baseline_of(query).algorithm))});
  }
  if (const Seconds skew = skew_of(query); skew > Seconds{})
    rows.push_back(
        {"skew", fmt::format("every schedule first waits {} for the last rank (overlap.skew)", format_time(skew))});
  if (query.straggler)
    rows.push_back(
        {"straggler", fmt::format("rank {} takes {:g} times as long", query.straggler->rank, query.straggler->factor)});
  if (!query.settings.empty()) rows.push_back({"with", printable(join(query.settings, " "))});
  fmt::print("{}\n", format_table(rows, "<<", "  "));
}

void print_schedules(const Prediction& prediction) {
  Rows rows{{"schedule", "time", "80% interval", "speed-up", "80% interval", "exposed comm", "bound by", "evidence",
             prediction.choices.empty() ? "knobs" : ""}};
  for (const ScheduleResult& result : prediction.schedules) {
    std::vector<std::string> knobs;
    knobs.reserve(result.knobs.size());
    for (const auto& [name, value] : prediction.choices.empty() ? result.knobs : Knobs{})
      knobs.push_back(fmt::format("{} {}", name, value));
    rows.push_back(
        {result.kind->name, format_time(result.time),
         fmt::format("{} - {}", format_time(result.low), format_time(result.high)),
         fmt::format("{:.2f}x", result.speedup),
         result.speedup_spread > 0 ? fmt::format("{:.2f} - {:.2f}", result.least_speedup(), result.most_speedup()) : "",
         format_time(result.exposed), name_of(result.bound), name_of(result.evidence), join(knobs)});
  }
  fmt::print("{}\n", format_table(rows, "<>>>>><<<"));
}

void print_prediction(const Prediction& prediction) {
  print_shapes(prediction.query);
  print_schedules(prediction);
  if (prediction.query.op->job) print_job(prediction);
  if (prediction.losses && (!prediction.query.op->job || !prediction.choices.empty())) {
    print_splits(prediction);
    // The losses are against perfect overlap of `serial`'s work, which is no bound for a schedule that evens that out.
    if (!prediction.query.op->traits(prediction.query).has_unequal_work) print_losses(prediction, *prediction.losses);
  }
  const ScheduleResult& chosen = prediction.schedules[prediction.chosen];
  if (prediction.routing) print_routing(chosen, *prediction.routing);
  if (prediction.gemm > Seconds{} && prediction.communication > Seconds{} && !prediction.query.op->job) {
    fmt::print("{} on rank {}, 0 to {} (# compute, = communication, . waiting{})\n{}\n", chosen.kind->name,
               chosen.timeline.rank, format_time(chosen.time), prediction.query.eager ? ", ^ launching" : "",
               to_text_timeline(chosen.timeline, timeline_width));
  }
  fmt::print("{}", wrap(prediction.advice));
}

Json prediction_document(const Prediction& prediction) {
  const Query& query = prediction.query;
  const Parts parts = query.op->parts(query);
  Json document = json_document("prediction");
  document.update({{"op", query.op->name},
                   {"system", query.system->name},
                   {"ranks", query.placement.ranks},
                   {"nodes", query.machines},
                   {"domains", query.placement.nodes()},
                   {"dtype", fusesim::name_of(query.dtype)},
                   {"shape", query.sizes}});
  if (parts.gemm) document["rank_shape"] = json_of(*parts.gemm);
  if (parts.collective && query.placement.ranks > 1)
    document["method"] = describe_choice(*query.system, *parts.collective, baseline_of(query).algorithm);

  if (query.op->describe) {
    for (const auto& [heading, text] : query.op->describe(query)) document["facts"][heading] = text;
  }
  if (prediction.routing) document["routing"] = json_of(*prediction.routing);

  const Json chosen = json_of(prediction.schedules[prediction.chosen]);
  document["schedule"] = chosen["name"];
  for (const char* key : {"time_us", "low_us", "high_us", "speedup", "speedup_low", "speedup_high", "slowest_rank"})
    document[key] = chosen[key];
  document.update({{"serial_us", json_microseconds(prediction.schedules.front().time)},
                   {"gemm_us", json_microseconds(prediction.gemm)},
                   {"comm_us", json_microseconds(prediction.communication)},
                   {"perfect_us", json_microseconds(prediction.perfect())}});
  if (const auto& losses = prediction.losses) {
    document["losses"] = {{"schedule", prediction.schedules[losses->schedule].kind->name},
                          {"waves_us", json_microseconds(losses->waves)},
                          {"sms_us", json_microseconds(losses->sms)},
                          {"memory_us", json_microseconds(losses->memory)},
                          {"power_us", json_microseconds(losses->power)},
                          {"launches_us", json_microseconds(losses->launches)},
                          {"pipeline_us", json_microseconds(losses->pipeline)}};
  }
  for (const ScheduleResult& result : prediction.schedules) document["schedules"].push_back(json_of(result));
  if (query.op->job) add_job(prediction, document);
  document["advice"] = prediction.advice;
  document["warnings"] = prediction.warnings;
  return document;
}

}  // namespace fusesim::commands
