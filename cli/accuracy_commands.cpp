#include <fmt/core.h>

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "fusesim/base/command_files.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/writing.hpp"
#include "fusesim/cli/commands.hpp"
#include "fusesim/cli/output.hpp"

#include "fusesim/calibration/report.hpp"
#include "fusesim/calibration/trace_rows.hpp"
#include "fusesim/models/system/devices.hpp"
#include "fusesim/models/system/system_file.hpp"

// `validate` and `calibrate`, which both report scores.

namespace fusesim::cli {
namespace {

double percent(double share) { return std::round(share * 1e6) / 1e4; }

Json json_of(const Errors& errors) {
  return {{"median_percent", percent(errors.median)},
          {"p90_percent", percent(errors.p90)},
          {"worst_percent", percent(errors.worst)}};
}

Json json_of(const Score& score) {
  Json result{{"rows", score.rows}, {"time_error", json_of(score.time)}};
  if (score.speedup) {
    result.update({{"speedup_error", json_of(*score.speedup)},
                   {"right_verdicts", score.right_verdicts},
                   {"verdicts", score.verdicts}});
  }
  if (score.times_held) result["in_interval_percent"] = percent(*score.times_held);
  if (score.speedups_held) result["speedups_in_interval_percent"] = percent(*score.speedups_held);
  if (score.speedup_width) result["speedup_interval_ratio"] = percent(*score.speedup_width) / 100;
  return result;
}

Json json_of(const Scores& scores) {
  Json result = json_of(scores.all);
  for (const auto& [source, score] : scores.by_source) result["sources"][source] = json_of(score);
  return result;
}

void add_rows(const Validation& validation, Rows& rows, Json& table) {
  const auto speedup = [](std::optional<double> value) { return value ? fmt::format("{:.2f}x", *value) : ""; };
  for (size_t index = 0; index < validation.comparisons.size(); ++index) {
    const Comparison& row = validation.comparisons[index];
    const std::string& place = validation.measurements[index].place;
    std::string query = validation.measurements[index].op;
    for (const auto& [flag, value] : validation.measurements[index].flags)
      query += fmt::format(" --{} {}", flag, value);
    rows.push_back({printable(place), format_time(row.measured), format_time(row.predicted),
                    fmt::format("{:.1f}%", 100 * row.time_error()), speedup(row.measured_speedup),
                    speedup(row.predicted_speedup), printable(query)});
    Json entry{{"place", place},
               {"query", query},
               {"measured_us", json_microseconds(row.measured)},
               {"time_us", json_microseconds(row.predicted)}};
    if (row.measured_speedup)
      entry.update({{"measured_speedup", *row.measured_speedup}, {"speedup", *row.predicted_speedup}});
    table["each_row"].push_back(std::move(entry));
  }
}

int run_validate(const Arguments& arguments) {
  engine::Worker worker;
  Catalog catalog;
  Json document = json_document("validation");
  Rows summary = score_header();
  Rows slowness{{"measured over predicted time", "short rows (latency)", "long rows (rate)"}};
  Rows each_row{{"row", "measured", "predicted", "error", "measured speed-up", "predicted", "query"}};
  std::vector<std::string> warnings;
  const auto unread =
      read_inputs_and_traces(arguments.operands, parse_log_hints(arguments.options), [&](MeasurementFile file) {
        Json table{{"file", file.path}};
        const std::string name = printable(file.path);
        // A sweep's table that is named can be set against another system, or a later release.
        if (std::ranges::count(arguments.operands, file.path) == 0) file.require_measured();
        if (file.holds_predictions)
          file.notes.insert("its times are predictions, so these errors say nothing of accuracy");
        if (const auto device = system_of_device(file.hardware);
            device && arguments.has("system") &&
            std::ranges::count(Catalog::names(), *arguments.option("system")) > 0 &&
            arguments.option("system") != device->system)
          file.notes.insert(
              fmt::format("it is of {}, and is compared with another system than {}", file.hardware, device->system));
        if (file.lacks_placement)
          file.notes.insert(
              "it does not say where its ranks were, so they fill the system's nodes; --ranks-per-node overrides that");
        const std::vector<std::string> of_file = file.warnings();
        const Validation validation = validate(std::move(file), arguments.option("system"), catalog, worker);
        warnings.insert(warnings.end(), of_file.begin(), of_file.end());
        add_scores(summary, name, validation.scores);
        table.update(json_of(validation.scores));
        table["measured_over_predicted"] = {{"short", validation.slowness(false)}, {"long", validation.slowness(true)}};
        slowness.push_back({name, fmt::format("{:.2f}x", validation.slowness(false)),
                            fmt::format("{:.2f}x", validation.slowness(true))});
        if (arguments.has("rows")) add_rows(validation, each_row, table);
        document["tables"].push_back(std::move(table));
      });
  if (!document.contains("tables")) fail("no file can be compared with; the first fault is {}", unread.at(0));
  warnings.insert(warnings.end(), unread.begin(), unread.end());
  document["warnings"] = warnings;
  if (arguments.has("json")) {
    print_json(document);
  } else {
    fmt::print("{}{}\n{}", arguments.has("rows") ? format_table(each_row, "<>>>>><") + "\n" : "",
               format_table(summary, "<>>>>>>"), format_table(slowness, "<>>"));
    print_warnings(warnings);
  }
  return exit_done;
}

Json json_of(const Calibration& result, const std::string& output) {
  Json document = json_document("calibration");
  document.update({{"output", output},
                   {"changed", Json::object()},
                   {"models", Json::array()},
                   {"next", Json::array()},
                   {"warnings", result.warnings}});
  for (const FileReport& file : result.files) {
    document["files"].push_back(
        {{"file", file.path}, {"format", file.format}, {"rows", file.rows}, {"used", file.used}});
    if (file.left_out) document["files"].back()["left_out_error"] = json_of(*file.left_out);
  }
  for (const Change& change : result.changes)
    document["changed"][change.key] = {
        {"base", change.before}, {"fitted", change.after}, {"factor", change.factor ? Json(*change.factor) : Json()}};
  for (const ModelReport& model : result.models) {
    Json entry{{"name", model.name},
               {"base", json_of(model.before)},
               {"fitted", json_of(model.after)},
               {"left_out", Json::object()}};
    for (const auto& [what, left_out] : model.left_out) entry["left_out"][what] = json_of(left_out);
    document["models"].push_back(std::move(entry));
  }
  for (const NextBenchmark& next : result.next)
    document["next"].push_back({{"subject", next.subject}, {"command", next.command}});
  return document;
}

/// A log in a folder may be set aside for want of a flag, and is still no file to write over.
void require_no_log(const Arguments& arguments) {
  for (const auto& [option, flag] : {std::pair{"output", "-o"}, {"report", "--report"}}) {
    const auto path = arguments.option(option);
    if (path && holds_measurements(*path))
      fail("{}: {} holds measurements, and is also an input or could be one; name another file", flag, *path);
    if (path) forget_input(*path);
  }
}

int run_calibrate(const Arguments& arguments) {
  require_no_log(arguments);
  const std::string& output = arguments.options.at("output");
  engine::Worker worker;
  Catalog catalog;
  const auto progress = [](const std::string& step) { fmt::print(stderr, "{}\n", step); };
  const std::string name = printable(arguments.option("name").value_or(std::filesystem::path(output).stem()));
  const Calibration result = calibrate({arguments.operands, arguments.option("base").value_or(""), name,
                                        parse_settings(arguments.query), progress, parse_log_hints(arguments.options)},
                                       catalog, worker);
  write_file(output, to_json(result.system));
  if (const auto report = arguments.option("report")) write_file(*report, to_html(result));

  if (arguments.has("json")) {
    print_json(json_of(result, output));
    return exit_done;
  }
  const std::array<std::pair<Rows, const char*>, 4> tables{{{files_table(result), "<<>>>"},
                                                            {changes_table(result), "<>>>"},
                                                            {scores_table(result), "<>>>>>>"},
                                                            {next_table(result), "<><"}}};
  for (const auto& [rows, alignment] : tables) {
    if (rows.size() > 1) fmt::print("{}\n", format_table(rows, alignment));
  }
  fmt::print("Wrote {0}; use it with --system {0}\n", printable(output));
  print_warnings(result.warnings);
  return exit_done;
}

FlagInfo inputs_operand() {
  return {"FILE", "",
          "logs of nccl-tests, rccl-tests, hccl_test, DeepEP's tests, nvbandwidth, p2pBandwidthLatencyTest or "
          "nvidia-smi topo -m; aiconfigurator's tables; "
          "measurement tables; files of bench; profiler traces; or folders of these"};
}

std::vector<FlagInfo> with_log_hints(std::vector<FlagInfo> options) {
  options.insert(options.end(), {{"op", "COLLECTIVE", "of logs that do not say which collective ran"},
                                 {"ranks", "COUNT", "of logs that do not say how many ranks ran"},
                                 {"ranks-per-node", "COUNT", "of logs that do not list their devices"}});
  return options;
}

}  // namespace

Command calibrate_command() {
  return {.name = "calibrate",
          .summary = "Fits a system file to measurements",
          .run = run_calibrate,
          .examples = {"fusesim calibrate logs/ --base h100-sxm -o my-cluster.json --report my-cluster.html",
                       "fusesim calibrate bench.json --base cpu -o this-machine.json"},
          .operands = Command::Operands::several,
          .operand = inputs_operand(),
          .query_flags = Command::QueryFlags::only_set,
          .options = with_log_hints(
              {{"base", "NAME|FILE", "the system to start from, after any --set (default: that of the inputs' device)"},
               {"output", "FILE", "the system file to write"},
               {"name", "NAME", "of the new system (default: the file's)"},
               {"report", "FILE.html", "writes a page with the measured and fitted curves"}}),
          .required = {"output"}};
}

Command validate_command() {
  return {.name = "validate",
          .summary = "Compares predictions with measurements",
          .run = run_validate,
          .examples = {"fusesim validate nccl.csv --system my-cluster.json --rows"},
          .operands = Command::Operands::several,
          .operand = inputs_operand(),
          .options = with_log_hints(
              {{"system", "NAME|FILE", "predicts every row on this system"}, {"rows", "", "show every row too"}})};
}

}  // namespace fusesim::cli
