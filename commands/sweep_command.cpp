#include "fusesim/commands/sweep_command.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/report_file.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/watch.hpp"
#include "fusesim/commands/common/op_options.hpp"
#include "fusesim/commands/common/output.hpp"
#include "fusesim/commands/common/progress.hpp"
#include "fusesim/commands/inverse_options.hpp"
#include "fusesim/commands/serving_output.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/own/schedule_file.hpp"
#include "fusesim/sim/study/cross_overs.hpp"
#include "fusesim/sim/study/figure_table.hpp"
#include "fusesim/sim/study/inverse.hpp"
#include "fusesim/sim/study/sweep_files.hpp"
#include "fusesim/sim/study/sweep_report.hpp"

namespace fusesim::commands {
namespace {

constexpr size_t most_lines_beside_a_file = 40;

struct SweepResult {
  Study study;
  std::vector<Point> points;
  SweepPaths paths;
  bool is_silent = false;  ///< Under mpirun only the first process answers.
  bool is_whole = true;

  std::vector<std::string> warnings() const {
    std::vector<std::string> all = warnings_of(points);
    if (!is_whole) {
      all.push_back(
          fmt::format("Ctrl-C ended the sweep after {} points{}", points.size(),
                      paths.csv.empty() && paths.json_lines.empty() ? "" : "; the same command goes on from there"));
    }
    return all;
  }
};

/// Either flag replaces its part of a study file's question.
void ask_for_least(Study& study, const Arguments& arguments) {
  if (!study.least && !arguments.has("least")) {
    if (arguments.has("goal")) fail("--goal: name what to search with --least");
    return;
  }
  const InverseQuestion given = study.least.value_or(InverseQuestion{});
  InverseQuestion question = parse_inverse_question(*study.op, arguments.option("least").value_or(given.knob),
                                                    arguments.option("goal").value_or("pays"));
  if (!arguments.has("goal")) question.goal = given.goal;
  study.ask(std::move(question));
}

Study study_of(const Arguments& arguments) {
  if (names_schedule(arguments.subject()))
    fail(
        "{}: a schedule file holds one shape, and is not swept; write a schedule function, or sweep its op with --own "
        "FILE",
        printable(arguments.subject()));
  Study study = names_cases(arguments.subject()) ? read_study(arguments.subject()) : Study(arguments.subject());
  study.replace(arguments.query);
  if (const auto sizes = arguments.option("weak")) at_place("--weak", [&] { study.scale_weakly(split(*sizes, ",")); });
  study.folds = !arguments.has("no-fold");
  ask_for_least(study, arguments);
  return study;
}

/// The points of an inverse question differ in the knob too, so their speed-ups make no curve.
std::vector<BreakEven> break_evens_of(const Study& study, std::span<const Point> points) {
  return study.least ? std::vector<BreakEven>() : find_break_evens(study, points);
}

PointSet part_of(const Arguments& arguments, size_t points) {
  const PointSet all{0, 1, points};
  return parse_flag(arguments.options, "part",
                    [&](const std::string& text) {
                      const auto sides = split(text, "/");
                      if (sides.size() != 2) fail("'{}' is not I/N, as in 3/16", printable(text));
                      const int64_t parts = parse_integer(sides[1], 1, 1'000'000);
                      return all.part(
                          at_place("parts count from 1", [&] { return parse_integer(sides[0], 1, parts); }) - 1, parts);
                    })
      .value_or(all);
}

SweepPaths paths_of(const Arguments& arguments) {
  const auto path_of = [&](const std::string& name) { return arguments.option(name).value_or(""); };
  return {path_of("csv"), path_of("jsonl"), path_of("report")};
}

Plotted plotted_of(const Study& study, const Arguments& arguments) {
  if (arguments.has("plot") && !arguments.has("report")) fail("--plot: name the file to draw into with --report");
  if (names_a_figure(arguments.option("report").value_or("")) && study.varied().empty())
    fail("--report: a figure needs an axis; give a flag a list or a range, or name an .html file");
  return at_place("--plot", [&] { return plotted_in(study, arguments.option("plot").value_or("")); });
}

/// Writes row by row, since a million rows would not fit in memory as one JSON value.
void write_json(const SweepResult& result, const Write& write) {
  const auto& [study, points, paths, is_silent, is_whole] = result;
  if (is_silent) return;
  Json document = json_document("sweep");
  document.update({{"op", study.op->name},
                   {"points", points.size()},
                   {"warnings", result.warnings()},
                   {"break_evens", Json::array()}});
  for (const BreakEven& each : break_evens_of(study, points)) {
    document["break_evens"].push_back({{"curve", each.curve},
                                       {"schedule", each.schedule},
                                       {"axis", each.axis},
                                       {"below", each.below},
                                       {"above", each.above},
                                       {"about", each.about ? Json(*each.about) : Json()},
                                       {"starts_to_pay", each.starts_to_pay},
                                       {"sure_from", each.sure_from}});
  }
  for (const Point& point : points) {
    if (!study.least) break;
    Json answer = json_query(study, point);
    answer.update(point.least ? least_json(*study.least, *point.least) : Json{{"error", point.rows.front().fault}});
    document["least_values"].push_back(std::move(answer));
  }
  document["cross_overs"] = cross_overs_json(study, find_cross_overs(study, points));
  if (study.op->step_of) document["frontier"] = frontiers_json(frontiers_of(study, points));
  const auto text_of = [](const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); };
  std::string head = text_of(document);
  head.pop_back();
  write(head + R"(,"rows":[)");
  const char* separator = "\n";
  for (const Point& point : points) {
    for (const Json& row : json_rows(study, point)) write(std::exchange(separator, ",\n") + text_of(row));
  }
  write("\n]}\n");
}

void print_cross_overs(const Study& study, std::span<const Point> points) {
  const std::vector<Standing> standings = find_cross_overs(study, points);
  const std::span shown = std::span(standings).first(std::min(standings.size(), most_lines_beside_a_file));
  for (const auto& [rows, alignment] : cross_over_tables(study, shown))
    fmt::print("Each against the fastest of the others:\n{}\n", format_table(rows, alignment, "  "));
  if (shown.size() < standings.size())
    fmt::print("--json gives {} more of these rows.\n", standings.size() - shown.size());
}

void print_summary(const Study& study, std::span<const Point> points, const SweepPaths& paths) {
  const bool has_file = !paths.csv.empty() || !paths.json_lines.empty() || !paths.report.empty();
  if (!study.title.empty()) fmt::print("{}\n\n", printable(study.title));
  if (!has_file || points.size() <= most_lines_beside_a_file) {
    if (study.least) fmt::print("{}:\n", least_heading(*study.least, points));
    const auto [rows, alignment] = study.least ? least_table(study, *study.least, points)
                                               : with_shares(summary_table(study, points), study, points);
    fmt::print("{}\n", format_table(rows, alignment));
  }
  if (const std::vector<Frontier> frontiers = frontiers_of(study, points); !frontiers.empty() && points.size() > 1) {
    const auto [rows, alignment] = frontier_table(frontiers);
    fmt::print("The frontier:\n{}\n", format_table(rows, alignment, "  "));
  }
  print_cross_overs(study, points);
  const std::vector<BreakEven> break_evens = break_evens_of(study, points);
  for (const BreakEven& each : std::span(break_evens).first(std::min(break_evens.size(), most_lines_beside_a_file)))
    fmt::print("{}.\n", each.text());
  if (break_evens.size() > most_lines_beside_a_file)
    fmt::print("--json gives {} more break-even points.\n", break_evens.size() - most_lines_beside_a_file);
  const auto failed = std::ranges::count(points, nullptr, &Point::fastest);
  fmt::print("{} point{}{}.\n", points.size(), points.size() == 1 ? "" : "s",
             failed > 0 ? fmt::format(", of which {} invalid or too large", failed) : "");
}

void print_text(const SweepResult& result) {
  const auto& [study, points, paths, is_silent, is_whole] = result;
  if (is_silent) return;
  if (!is_stream(paths.csv) && !is_stream(paths.json_lines)) print_summary(study, points, paths);
  print_warnings(result.warnings());
}

SweepResult run_sweep(const Arguments& arguments, const SweepPeers& peers) {
  const Study study = study_of(arguments);
  const Plotted plotted = plotted_of(study, arguments);
  const PointSet wanted = part_of(arguments, study.points());
  constexpr int most_threads = 1024;
  const int threads =
      parse_count(arguments.options, "threads", 1, most_threads).value_or(peers.size > 1 ? 1 : usable_cores());
  if (peers.rank > 0) {
    sweep(study, {}, threads, peers, {}, {});
    return {.study = study, .is_silent = true};
  }
  const SweepPaths paths = paths_of(arguments);
  SweepFiles files(study, wanted, paths, arguments.has("restart"));
  std::vector<Point> points = files.take_resumed();
  Progress progress;
  if (!points.empty()) progress.say(fmt::format("Going on after {} of {} points.", points.size(), wanted.size()));
  progress.count(points.size(), wanted.size(), "points");
  const auto tick = [&] {
    files.flush();
    progress.count(points.size(), wanted.size(), "points");
  };
  WorkCount count(wanted.size(), "points", points.size());
  const auto take = [&](Point point) {
    files.add(points.emplace_back(std::move(point)));
    count.add();
    // With a million points, the knobs would take most of the memory.
    if (!arguments.has("json") && !study.op->step_of && !study.least) {
      for (SweepRow& row : points.back().rows) row.knobs = Knobs();
    }
  };
  if (!finishes([&] { sweep(study, wanted.after(points.size()), threads, peers, take, tick); })) {
    files.flush();
    if (points.empty()) throw Interrupted();
    return {.study = study, .points = std::move(points), .paths = paths, .is_whole = false};
  }
  // One part of many may well hold no valid point.
  if (wanted.step == 1 && std::ranges::count(points, nullptr, &Point::fastest) == std::ssize(points)) {
    files.abandon();
    fail("no point has a result; the first: {}", points.front().rows.front().fault);
  }
  if (!paths.report.empty()) {
    write_report(
        paths.report, [&] { return sweep_page(study, points, plotted, arguments.command); },
        [&] { return sweep_figure(study, points, plotted); });
  }
  files.finish();
  return {study, std::move(points), paths};
}

}  // namespace

Command sweep_command(const SweepPeers& peers) {
  Command command{
      .name = "sweep",
      .summary = "Predicts over lists (2,4,8) and ranges (256:65536:x2, 0:96:8) of any flag or key",
      .examples =
          {"fusesim sweep ag-gemm --m 256:65536:x2 --n 57344 --k 8192 --ranks 2,4,8 --report study.html",
           "fusesim sweep all-reduce --bytes 1MiB:1GiB:x4 --set link.bandwidth=1x,2x --csv rows.csv",
           "fusesim sweep gemm-rs --m 8192 --n 8192 --k 28672 --ranks 2,4,8 --least link.bandwidth --goal exposed=5%",
           "fusesim sweep examples/async-tp-break-even.json"},
      .operands = Command::Operands::one,
      .operand = {"OP", "", "an op, or a study file"},
      .query_flags = Command::QueryFlags::all,
      .options = {
          output_flag("csv", "FILE", "writes the rows as a table; the same command goes on after a kill"),
          output_flag("jsonl", "FILE", "the same, as a JSON object a line"),
          output_flag("report", "FILE",
                      "writes a page with plots, maps and cross-overs (.html), or one figure (.svg, .png)"),
          {"plot", "FIGURE", "what the report draws (default: time, or with --least, its answer)", plotted_names()},
          least_option(),
          goal_option(),
          {"weak", "SIZES", "these sizes are given for one rank, and grow with --ranks"},
          {"part", "I/N", "only every N-th point from the I-th on, for a job array; I counts from 1"},
          {"threads", "COUNT", "default: one a core; under mpirun, one a rank"},
          {"restart", "", "drops what an unfinished sweep into the same file had done"},
          no_fold_option()}};
  command.run = answering([peers](const Arguments& arguments) { return run_sweep(arguments, peers); });
  return command;
}

}  // namespace fusesim::commands
