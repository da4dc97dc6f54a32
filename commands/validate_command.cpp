#include <fmt/core.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/report.hpp"
#include "fusesim/calibration/trace_rows.hpp"
#include "fusesim/commands/all_commands.hpp"
#include "fusesim/commands/measurement_options.hpp"
#include "fusesim/models/ops/own_kinds.hpp"
#include "fusesim/models/system/devices.hpp"

namespace fusesim::commands {
namespace {

struct ValidateResult {
  std::vector<std::pair<std::string, Validation>> tables;  ///< Each file's path and its validation.
  bool lists_rows = false;
  std::vector<std::string> warnings;
};

void note_doubts(MeasurementFile& file, const Arguments& arguments) {
  // A sweep's table is accepted if it is named directly, to compare it with another system or a later release.
  if (std::ranges::count(arguments.operands, file.path) == 0) file.require_measured();
  if (file.holds_predictions) file.notes.insert("its times are predictions, so these errors say nothing of accuracy");
  if (const auto device = system_of_device(file.hardware);
      device && arguments.has("system") && std::ranges::count(Catalog::names(), *arguments.option("system")) > 0 &&
      arguments.option("system") != device->system)
    file.notes.insert(
        fmt::format("it is of {}, and is compared with another system than {}", file.hardware, device->system));
  if (file.lacks_placement)
    file.notes.insert(
        "it does not say where its ranks were, so they fill the system's nodes; --ranks-per-node overrides that");
}

/// Gives each of the users' schedules to the rows that name it. Other rows must not try it, since it was not timed
/// there.
void offer_own(const std::string& list, std::vector<Measurement>& rows) {
  std::map<std::string, std::vector<std::string>> items_by_name;
  std::error_code ignored;
  for (const std::string& item : std::filesystem::exists(list, ignored) ? std::vector{list} : split(list, ","))
    items_by_name[find_own_kinds(item).front()->kind.name].push_back(item);
  for (Measurement& row : rows) {
    const auto cell = [&](const char* flag) { return row.flags.contains(flag) ? row.flags.at(flag) : ""; };
    std::set<std::string> named;
    for (const std::string& word : split(cell("schedule") + " " + cell("fusions"), " +,=")) {
      if (const auto items = items_by_name.find(canonical_name(word)); items != items_by_name.end())
        named.insert(join(items->second, ","));
    }
    if (named.empty()) {
      row.flags.erase("knob");
    } else {
      row.flags["own"] = join(std::vector(named.begin(), named.end()), ",");
    }
  }
}

ValidateResult run_validate(const Arguments& arguments) {
  engine::Worker worker;
  Catalog catalog;
  ValidateResult result{.lists_rows = arguments.has("rows")};
  const auto unread =
      read_inputs_and_traces(arguments.operands, parse_log_hints(arguments.options), [&](MeasurementFile file) {
        note_doubts(file, arguments);
        if (const auto own = arguments.option("own")) at_place("--own", [&] { offer_own(*own, file.rows); });
        const std::string path = file.path;
        const std::vector<std::string> warnings = file.warnings();
        Validation validation = validate(std::move(file), arguments.option("system"), catalog, worker);
        // The rows of many files would fill the memory.
        if (!result.lists_rows) validation.measurements = decltype(validation.measurements)();
        result.tables.emplace_back(path, std::move(validation));
        result.warnings.insert(result.warnings.end(), warnings.begin(), warnings.end());
      });
  if (result.tables.empty()) fail("no file can be compared with; the first fault is {}", unread.at(0));
  result.warnings.insert(result.warnings.end(), unread.begin(), unread.end());
  return result;
}

std::string query_text(const Measurement& row) {
  std::string text = row.op;
  for (const auto& [flag, value] : row.flags) text += fmt::format(" --{} {}", flag, value);
  return text;
}

Json row_json(const Measurement& measurement, const Comparison& row) {
  Json entry{{"place", measurement.place},
             {"query", query_text(measurement)},
             {"measured_us", json_microseconds(row.measured)},
             {"time_us", json_microseconds(row.predicted)}};
  if (row.measured_speedup)
    entry.update({{"measured_speedup", *row.measured_speedup}, {"speedup", *row.predicted_speedup}});
  if (row.served) {
    entry["ttft_us"] = json_microseconds(row.served->predicted_first_token);
    if (const auto measured = row.served->measured_first_token)
      entry["measured_ttft_us"] = json_microseconds(*measured);
  }
  return entry;
}

Json to_json(const ValidateResult& result) {
  Json document = json_document("validation");
  for (const auto& [path, validation] : result.tables) {
    Json table{{"file", path}};
    table.update(score_json(validation.scores));
    table["measured_over_predicted"] = {{"short", validation.slowness(false)}, {"long", validation.slowness(true)}};
    for (size_t index = 0; result.lists_rows && index < validation.comparisons.size(); ++index)
      table["each_row"].push_back(row_json(validation.measurements[index], validation.comparisons[index]));
    document["tables"].push_back(std::move(table));
  }
  document["warnings"] = result.warnings;
  return document;
}

std::vector<std::string> row_cells(const Measurement& measurement, const Comparison& row) {
  const auto speedup = [](std::optional<double> value) { return value ? fmt::format("{:.2f}x", *value) : ""; };
  return {printable(measurement.place),      format_time(row.measured),
          format_time(row.predicted),        fmt::format("{:.1f}%", 100 * row.time_error()),
          speedup(row.measured_speedup),     speedup(row.predicted_speedup),
          printable(query_text(measurement))};
}

void print_text(const ValidateResult& result) {
  Rows each_row{{"row", "measured", "predicted", "error", "measured speed-up", "predicted", "query"}};
  Rows summary = score_header();
  Rows slowness{{"measured over predicted time", "short rows (latency)", "long rows (rate)"}};
  for (const auto& [path, validation] : result.tables) {
    for (size_t index = 0; result.lists_rows && index < validation.comparisons.size(); ++index)
      each_row.push_back(row_cells(validation.measurements[index], validation.comparisons[index]));
    add_scores(summary, printable(path), validation.scores);
    slowness.push_back({printable(path), fmt::format("{:.2f}x", validation.slowness(false)),
                        fmt::format("{:.2f}x", validation.slowness(true))});
  }
  fmt::print("{}{}\n{}", result.lists_rows ? format_table(each_row, "<>>>>><") + "\n" : "",
             format_table(summary, "<>>>>>>"), format_table(slowness, "<>>"));
  print_warnings(result.warnings);
}

}  // namespace

Command validate_command() {
  return {.name = "validate",
          .summary = "Compares predictions with measurements",
          .run = answering(run_validate),
          .examples = {"fusesim validate nccl.csv --system my-cluster.json --rows"},
          .operands = Command::Operands::several,
          .operand = inputs_operand(),
          .options = with_log_hints({{"system", "NAME|FILE", "predicts every row on this system"},
                                     {"own", "NAME|FILE", "schedules of your own, for the rows that name them"},
                                     {"rows", "", "show every row too"}})};
}

}  // namespace fusesim::commands
