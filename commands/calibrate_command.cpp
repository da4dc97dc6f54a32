#include <fmt/core.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "fusesim/base/command_files.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/report_file.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/writing.hpp"
#include "fusesim/calibration/report.hpp"
#include "fusesim/commands/all_commands.hpp"
#include "fusesim/commands/common/progress.hpp"
#include "fusesim/commands/measurement_options.hpp"
#include "fusesim/models/system/system_file.hpp"

namespace fusesim::commands {
namespace {

struct CalibrateResult {
  Calibration calibration;
  std::string output;
};

/// Refuses an output that holds measurements. A log in an input folder may be skipped because a flag is missing, but
/// must still not be overwritten.
void require_no_log(const Arguments& arguments) {
  for (const auto& [option, flag] : {std::pair{"output", "-o"}, {"report", "--report"}}) {
    const auto path = arguments.option(option);
    if (path && holds_measurements(*path))
      fail("{}: {} holds measurements, and is also an input or could be one; name another file", flag, *path);
    if (path) forget_input(*path);
  }
}

CalibrateResult run_calibrate(const Arguments& arguments) {
  require_no_log(arguments);
  const std::string& output = arguments.options.at("output");
  engine::Worker worker;
  Catalog catalog;
  Progress progress;
  const auto say = [&](const std::string& step) { progress.say(step); };
  const std::string name = printable(arguments.option("name").value_or(std::filesystem::path(output).stem()));
  Calibration result = calibrate({arguments.operands, arguments.option("base").value_or(""), name,
                                  parse_settings(arguments.query), say, parse_log_hints(arguments.options)},
                                 catalog, worker);
  write_file(output, fusesim::to_json(result.system));
  const auto report = arguments.option("report");
  // Refusing the figure would withhold the verdict, which says why there is none.
  if (report && names_a_figure(*report) && result.models.empty() && !result.health.is_healthy()) {
    result.warnings.emplace_back("--report: no curve was fitted, so no figure is written");
  } else if (report) {
    write_report(
        *report, [&] { return to_html(result); }, [&] { return to_figure(result); });
  }
  return {std::move(result), output};
}

/// `healthy` says only that nothing was found, which also holds where nothing could be judged.
const char* verdict_of(const Health& health) {
  if (!health.is_healthy()) return "unhealthy";
  return health.checks > 0 ? "healthy" : "none";
}

Json to_json(const CalibrateResult& written) {
  const auto& [result, output] = written;
  Json document = json_document("calibration");
  document.update({{"output", output},
                   {"healthy", result.health.is_healthy()},
                   {"verdict", verdict_of(result.health)},
                   {"findings", sentences_of(result.health, NodeNames::shown)},
                   {"notes", result.health.notes},
                   {"runs_judged", result.health.checks},
                   {"not_judged", fabrics_not_judged(result.health)},
                   {"changed", Json::object()},
                   {"models", Json::array()},
                   {"next", Json::array()},
                   {"warnings", result.warnings}});
  for (const FileReport& file : result.files) {
    document["files"].push_back(
        {{"file", file.path}, {"format", file.format}, {"rows", file.rows}, {"used", file.used}});
    if (file.left_out) document["files"].back()["left_out_error"] = score_json(*file.left_out);
  }
  for (const Change& change : result.changes)
    document["changed"][change.key] = {
        {"base", change.before}, {"fitted", change.after}, {"factor", change.factor ? Json(*change.factor) : Json()}};
  for (const ModelReport& model : result.models) {
    Json entry{{"name", model.name},
               {"base", score_json(model.before)},
               {"fitted", score_json(model.after)},
               {"left_out", Json::object()}};
    for (const auto& [what, left_out] : model.left_out) entry["left_out"][what] = score_json(left_out);
    document["models"].push_back(std::move(entry));
  }
  for (const NextBenchmark& next : result.next)
    document["next"].push_back({{"subject", next.subject}, {"command", next.command}});
  return document;
}

void print_text(const CalibrateResult& written) {
  const auto& [result, output] = written;
  fmt::print("{}\n", headline_of(result.health));
  for (const std::string& item : verdict_items(result, NodeNames::shown)) fmt::print("- {}\n", item);
  fmt::print("\n");
  const std::array<std::pair<Rows, const char*>, 4> tables{{{files_table(result), "<<>>>"},
                                                            {changes_table(result), "<>>>"},
                                                            {scores_table(result), "<>>>>>>"},
                                                            {next_table(result), "<><"}}};
  for (const auto& [rows, alignment] : tables) {
    if (rows.size() > 1) fmt::print("{}\n", format_table(rows, alignment));
  }
  fmt::print("Wrote {0}; use it with --system {0}\n", printable(output));
  print_warnings(result.warnings);
}

}  // namespace

Command calibrate_command() {
  return {.name = "calibrate",
          .summary = "Says whether a cluster is healthy, and fits a system file to its measurements",
          .run = answering(run_calibrate),
          .examples = {"fusesim calibrate logs/ --base h100-sxm -o my-cluster.json --report my-cluster.html",
                       "fusesim calibrate bench.json --base cpu -o this-machine.json"},
          .operands = Command::Operands::several,
          .operand = inputs_operand(),
          .query_flags = Command::QueryFlags::only_set,
          .options = with_log_hints(
              {{"base", "NAME|FILE", "the system to start from, after any --set (default: that of the inputs' device)"},
               output_flag("output", "FILE", "the system file to write"),
               {"name", "NAME", "of the new system (default: the file's)"},
               output_flag("report", "FILE",
                           "writes the measured and fitted curves as a page (.html) or a figure (.svg, .png)")}),
          .required = {"output"}};
}

}  // namespace fusesim::commands
