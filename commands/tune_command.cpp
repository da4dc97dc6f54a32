#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/report_file.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/watch.hpp"
#include "fusesim/commands/all_commands.hpp"
#include "fusesim/commands/common/output.hpp"
#include "fusesim/commands/invention_output.hpp"
#include "fusesim/commands/prediction_output.hpp"
#include "fusesim/commands/serving_output.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/own/schedule_file.hpp"
#include "fusesim/sim/study/tune.hpp"
#include "fusesim/sim/study/tune_deployment.hpp"
#include "fusesim/sim/study/tune_layout.hpp"

namespace fusesim::commands {
namespace {

struct TuneResult {
  std::variant<Tuning, LayoutTuning, DeploymentTuning, Invention> tuning;
  Flags given;
  std::optional<std::string> output;  ///< The schedule file that was written.
};

std::string flags_text(const Trial& trial) {
  std::string text = "--schedule " + trial.kind->name;
  for (const auto& [name, value] : trial.knobs) text += fmt::format(" --{} {}", name, value);
  return text;
}

/// The fastest simulated trial of each schedule.
std::vector<const Trial*> leaders_of(const Tuning& tuning) {
  std::vector<const Trial*> leaders;
  for (const Trial& trial : tuning.trials) {
    if (trial.time && std::ranges::count(leaders, trial.kind, &Trial::kind) == 0) leaders.push_back(&trial);
  }
  return leaders;
}

void print_knobs(const Tuning& tuning, const Flags& given) {
  const ScheduleResult& winner = tuning.prediction.schedules.back();
  print_shapes(tuning.prediction.query);
  print_schedules(tuning.prediction);
  Rows rows{{"fastest that was simulated of each schedule", "time"}};
  for (const Trial* trial : leaders_of(tuning)) rows.push_back({flags_text(*trial), format_time(*trial->time)});
  fmt::print("{}\n", format_table(rows, "<>"));
  const double room = tuning.floor > Seconds{} ? 100 * (winner.time / tuning.floor - 1) : 0;
  fmt::print("{}", wrap(fmt::format(
                       "{} of {} trials were simulated. By their lower bounds, {}. With its usual knobs, {} takes {}.",
                       tuning.simulations, tuning.trials.size(),
                       room < 0.05 ? "no other is faster" : fmt::format("no other is more than {:.1f}% faster", room),
                       winner.kind->name, format_time(tuning.untuned))));
  Trial in_full = tuning.trials.front();
  for (const std::string& knob : in_full.kind->knobs) {
    if (given.contains(knob)) in_full.knobs[knob] = printable(given.at(knob));
  }
  fmt::print("Use {}\n  as in {}\n", flags_text(in_full), tuning.in_library);
  print_warnings(tuning.prediction.warnings);
}

void print_invented(const Invention& invention, const std::optional<std::string>& output) {
  const Tuning& shipped = invention.shipped;
  print_shapes(shipped.prediction.query);
  print_schedules(prediction_of(invention));
  print_invention(invention);
  fmt::print("\n{} {}\n  as in {}\n", invention.wins ? "Of the shipped schedules, the best is" : "Use",
             flags_text(shipped.trials.front()), shipped.in_library);
  if (output) fmt::print("wrote {}\n", printable(*output));
  if (!output && invention.wins) fmt::print("-o FILE writes the invented one, for predict, check, run and view.\n");
  print_warnings(shipped.prediction.warnings);
}

std::string flags_text(const Layout& layout, const std::vector<std::string>& order) {
  std::vector<std::string> words;
  for (const std::string& name : order) {
    const auto flag = layout.flags.find(name);
    const bool is_usual = flag == layout.flags.end() || flag->second == "none" ||
                          (flag->second == "1" && (name == "cp" || name == "virtual-stages")) ||
                          (flag->second == "no" && !layout.flags.contains("zero"));
    if (!is_usual) words.push_back(fmt::format("--{} {}", name, printable(flag->second)));
  }
  return join(words, " ");
}

void print_layouts(const LayoutTuning& tuning) {
  Rows rows{{"layout", "step", "tokens/s a device", "memory"}};
  for (const Layout& layout : tuning.finalists)
    rows.push_back({flags_text(layout, tuning.flag_order), format_time(layout.time),
                    fmt::format("{:.1f}", layout.throughput), format_bytes(layout.memory)});
  print_prediction(tuning.prediction);
  fmt::print("\nOf {} layouts, {} fit. The best:\n{}\nUse {}\n", tuning.layouts, tuning.fitting,
             format_table(rows, "<>>>", "  "), flags_text(tuning.finalists.front(), tuning.flag_order));
  for (const auto& [engine, flags] : tuning.in_engines) fmt::print("  in {}: {}\n", engine, flags);
  print_warnings(tuning.prediction.warnings);
}

Json json_of(const LayoutTuning& tuning) {
  Json document = prediction_document(tuning.prediction);
  document.update({{"format", "fusesim-tuning"},
                   {"flags", tuning.finalists.front().flags},
                   {"trials", tuning.layouts},
                   {"fitting", tuning.fitting}});
  for (const auto& [engine, flags] : tuning.in_engines) document["engines"][engine] = flags;
  for (const Layout& layout : tuning.finalists) {
    document["leaders"].push_back({{"flags", layout.flags},
                                   {"time_us", json_microseconds(layout.time)},
                                   {"tokens_per_s_per_device", layout.throughput},
                                   {"memory_bytes", std::round(layout.memory)}});
  }
  return document;
}

Json tuning_document(const Tuning& tuning, const Prediction& prediction) {
  Json document = prediction_document(prediction);
  document.erase("advice");
  document.update({{"format", "fusesim-tuning"},
                   {"flags", tuning.trials.front().knobs},
                   {"library", tuning.in_library},
                   {"untuned_us", json_microseconds(tuning.untuned)},
                   {"floor_us", json_microseconds(tuning.floor)},
                   {"trials", tuning.trials.size()},
                   {"simulations", tuning.simulations}});
  for (const Trial* trial : leaders_of(tuning)) {
    document["leaders"].push_back(
        {{"schedule", trial->kind->name}, {"flags", trial->knobs}, {"time_us", json_microseconds(*trial->time)}});
  }
  return document;
}

Json json_of(const Tuning& tuning) { return tuning_document(tuning, tuning.prediction); }

Json json_of(const Invention& invention) {
  Json document = tuning_document(invention.shipped, prediction_of(invention));
  document["invention"] = invention_json(invention);
  if (!invention.wins) return document;
  Json& leaders = document["leaders"];
  leaders.insert(leaders.begin(),
                 Json{{"schedule", document["schedule"]}, {"flags", Flags{}}, {"time_us", document["time_us"]}});
  return document;
}

void print_deployments(const DeploymentTuning& tuning) {
  print_serving(tuning.serving);
  const auto [rows, alignment] = frontier_table(tuning.frontiers);
  fmt::print(
      "\nThe frontier of {} deployments:\n{}\nFor the most tokens a device within your limits, if any (--max-tpot, "
      "--max-ttft), use\n  "
      "{}\n",
      tuning.points, format_table(rows, alignment, "  "), tuning.best.layout);
}

Json json_of(const DeploymentTuning& tuning) {
  Json document = serving_document(tuning.serving);
  document.update({{"format", "fusesim-tuning"},
                   {"flags", tuning.best.flags},
                   {"trials", tuning.points},
                   {"frontier", frontiers_json(tuning.frontiers)}});
  return document;
}

Json to_json(const TuneResult& result) {
  Json document = std::visit([](const auto& tuning) { return json_of(tuning); }, result.tuning);
  if (result.output) document["output"] = *result.output;
  return document;
}

void print_text(const TuneResult& result) {
  if (const auto* deployments = std::get_if<DeploymentTuning>(&result.tuning)) return print_deployments(*deployments);
  if (const auto* invention = std::get_if<Invention>(&result.tuning)) return print_invented(*invention, result.output);
  const auto* layouts = std::get_if<LayoutTuning>(&result.tuning);
  layouts != nullptr ? print_layouts(*layouts) : print_knobs(std::get<Tuning>(result.tuning), result.given);
}

Seconds limit_of(const Arguments& arguments, const char* name) {
  const auto parse = [](const std::string& text) { return parse_quantity(text, Quantity::time); };
  return Seconds(parse_flag(arguments.options, name, parse).value_or(unlimited));
}

DeploymentTuning tune_serving(const Op& op, const Arguments& arguments, Catalog& catalog, engine::Worker& worker) {
  DeploymentTuning tuning = tune_deployment(
      op, arguments.query, {limit_of(arguments, "max-tpot"), limit_of(arguments, "max-ttft")}, catalog, worker);
  const auto path = arguments.option("report");
  if (path && was_cut_short()) {
    tuning.serving.warnings.push_back(fmt::format("so {} is not written", printable(*path)));
  } else if (path) {
    HtmlPage page("Deployments of " + tuning.serving.deployment().model);
    page.table({{"Made by"}, {arguments.command}}, "$");
    add_frontiers(page, tuning.frontiers);
    write_report(
        *path, [&] { return page.text(); },
        [&] { return frontier_figure(tuning.frontiers, tuning.serving.deployment().model); });
  }
  return tuning;
}

/// `-o` is also the length of an answer in `serve`, so it arrives among the query's flags.
TuneResult run_invention(const Arguments& arguments, Catalog& catalog, engine::Worker& worker) {
  Flags flags = arguments.query;
  std::optional<std::string> output;
  if (const auto given = flags.extract("output")) output = safe_output("-o", given.mapped(), arguments);
  Invention invention = invent_schedule(arguments.subject(), flags, arguments.has("exhaustive"), catalog, worker);
  if (output && was_cut_short()) {
    invention.shipped.prediction.warnings.push_back(fmt::format("so {} is not written", printable(*output)));
    output.reset();
  }
  if (output) write_schedule(*output, invention.winner());
  return {std::move(invention), flags, output};
}

TuneResult run_tune(const Arguments& arguments) {
  engine::Worker worker;
  Catalog catalog;
  const Op& op = find_op(arguments.subject());
  if (!op.layouts && arguments.has("max-step-time")) fail("--max-step-time: only the op model has steps");
  if (arguments.query.contains("output") && !op.step_of && !arguments.has("invent"))
    fail("-o: it writes the winner of --invent; add that flag");
  if (op.step_of && !arguments.has("invent")) return {tune_serving(op, arguments, catalog, worker)};
  for (const char* name : {"max-tpot", "max-ttft", "report"}) {
    if (arguments.has(name) && !op.step_of) fail("--{}: only the op serve takes this", name);
  }
  if (arguments.has("invent")) return run_invention(arguments, catalog, worker);
  if (op.layouts) return {tune_layout(op, arguments.query, limit_of(arguments, "max-step-time"), catalog, worker)};
  return {tune(arguments.subject(), arguments.query, arguments.has("exhaustive"), catalog, worker), arguments.query};
}

}  // namespace

Command tune_command() {
  return {.name = "tune",
          .summary = "Searches schedule, chunks, tile, wave groups and SM split; a knob that is given stays",
          .run = answering(run_tune),
          .examples = {"fusesim tune gemm-rs --m 8192 --n 8192 --k 28672",
                       "fusesim tune gemm-ar --m 4096 --n 8192 --k 28672 --schedule wave-group --tile 128x256",
                       "fusesim tune ag-gemm --ranks 4 --m 4096 --n 6144 --k 4096 --invent -o invented.json"},
          .operands = Command::Operands::one,
          .operand = {"OP", "", "`fusesim ops` lists them"},
          .query_flags = Command::QueryFlags::all,
          .options = {{"exhaustive", "", "simulates every trial"},
                      {"invent", "", "also searches new schedules of a GEMM op; -o FILE then writes the winner"},
                      {"max-step-time", "TIME", "for a model, whose layout and batch are searched: 50ms"},
                      {"max-tpot", "TIME", "for serve, the most time a token"},
                      {"max-ttft", "TIME", "for serve, the most time to the first token"},
                      output_flag("report", "FILE",
                                  "for serve, writes the frontier as a page (.html) or a figure (.svg, .png)")}};
}

}  // namespace fusesim::commands
