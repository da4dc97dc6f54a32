#include "fusesim/sim/study/sweep_report.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "fusesim/base/html.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/sim/study/cross_overs.hpp"
#include "fusesim/sim/study/figure_table.hpp"
#include "fusesim/sim/study/sweep_figures.hpp"

namespace fusesim {
namespace {

constexpr size_t most_lines_of_text = 200;

void add_maps(HtmlPage& page, std::string_view heading, const std::vector<HeatMap>& maps) {
  if (maps.empty()) return;
  std::vector<std::string> svgs;
  svgs.reserve(maps.size());
  for (const HeatMap& map : maps) svgs.push_back(to_svg(map));
  page.heading(heading);
  page.figures(svgs);
}

void add_figures(HtmlPage& page, const Study& study, std::span<const Point> points, const Plotted& plotted) {
  const SweepFigures figures(study, points);
  const bool has_speedups =
      compares_schedules(study, points) && !study.least && study.schedules != std::vector{&study.op->schedules.front()};
  const bool compares = has_speedups && study.schedules.size() != 1;
  std::vector<Plotted> shown{plotted};
  if (has_speedups) shown.push_back(plotted_in(study, plotted.name == "speedup" ? "time" : "speedup"));
  const auto add_plots = [&](const auto& plot_of) {
    std::vector<std::string> svgs;
    svgs.reserve(shown.size());
    for (const Plotted& each : shown) svgs.push_back(to_svg(plot_of(each)));
    page.figures(svgs);
  };
  page.heading("Curves");
  if (figures.curves().size() > 1 || !compares) add_plots([&](const Plotted& each) { return figures.overview(each); });
  for (const Curve& curve : compares ? figures.curves() : std::vector<Curve>{})
    add_plots([&](const Plotted& each) { return figures.schedules_on(curve, each); });
  add_maps(page, "The map", figures.maps_of(plotted));
  if (study.least) return;
  add_maps(page, "The best schedule", figures.maps_of_schedules());
  add_maps(page, "The best algorithm", figures.maps_of_algorithms());
}

void add_break_evens(HtmlPage& page, const Study& study, std::span<const Point> points) {
  page.heading("Break-even points");
  std::vector<std::string> lines;
  for (const BreakEven& each : find_break_evens(study, points)) lines.push_back(each.text());
  if (lines.size() > most_lines_of_text) {
    lines[most_lines_of_text] = fmt::format("and {} more, which --json gives", lines.size() - most_lines_of_text);
    lines.resize(most_lines_of_text + 1);
  }
  lines.empty() ? page.paragraph("No schedule turns from a loss to a lasting gain, or back, within this sweep.")
                : page.list(lines);
}

void add_cross_overs(HtmlPage& page, const Study& study, std::span<const Point> points) {
  std::vector<Standing> standings = find_cross_overs(study, points);
  if (standings.empty()) return;
  page.heading("Cross-overs");
  page.paragraph("Each is set against the fastest of the others.");
  if (standings.size() > most_lines_of_text) {
    page.paragraph(fmt::format("The first {}; --json gives all.", most_lines_of_text));
    standings.resize(most_lines_of_text);
  }
  for (const auto& [rows, alignment] : cross_over_tables(study, standings)) page.table(rows, alignment);
}

std::vector<std::string> headings_of_a_model(const Op& op) {
  if (op.step_of) return {"its tokens/s a device", "its first token"};
  if (op.job) return {"tokens/s a device", "memory"};
  return {};
}

std::vector<std::string> cells_of_a_model(const Op& op, const Point& point, const SweepRow& row) {
  if (op.step_of) return {fmt::format("{:.1f}", row.device_rate), format_time(Microseconds(row.first_token))};
  if (op.job) return {fmt::format("{:.1f}", point.tokens_a_second(row)), format_bytes(point.memory_bytes)};
  return {};
}

}  // namespace

std::pair<std::vector<std::vector<std::string>>, std::string> summary_table(const Study& study,
                                                                            std::span<const Point> points) {
  const std::vector<const StudyAxis*> axes = study.varied();
  const bool compares = compares_schedules(study, points);
  std::vector<std::vector<std::string>> rows(1);
  for (const StudyAxis* axis : axes) rows[0].push_back(axis->name);
  if (compares) rows[0].insert(rows[0].end(), {"serial", "fastest"});
  rows[0].insert(rows[0].end(),
                 {study.op->step_of ? "time a token" : "time", compares ? "speed-up" : "", "80% interval"});
  std::ranges::copy(headings_of_a_model(*study.op), std::back_inserter(rows[0]));
  rows[0].insert(rows[0].end(), {"bound by", "evidence"});
  for (const Point& point : points) {
    std::vector<std::string>& cells = rows.emplace_back();
    for (const StudyAxis* axis : axes) cells.push_back(label_of(*axis, study.place_on(*axis, point.number)));
    const SweepRow* best = point.fastest();
    if (best == nullptr) {
      cells.resize(rows[0].size() - 1, "-");
      cells.push_back(point.rows.front().fault);
      continue;
    }
    const auto time = [](double microseconds) { return format_time(Microseconds(microseconds)); };
    if (compares) cells.insert(cells.end(), {time(best->serial), best->schedule});
    cells.insert(cells.end(), {time(best->time), compares ? fmt::format("{:.2f}x", best->speedup) : "",
                               !compares ? fmt::format("{} - {}", time(best->low), time(best->high))
                               : best->speedup_low < best->speedup_high
                                   ? fmt::format("{:.2f} - {:.2f}", best->speedup_low, best->speedup_high)
                                   : ""});
    std::ranges::copy(cells_of_a_model(*study.op, point, *best), std::back_inserter(cells));
    cells.insert(cells.end(), {name_of(best->bound), name_of(best->evidence)});
  }
  return {rows, std::string(axes.size(), '>') + (compares ? "><" : "") +
                    (!headings_of_a_model(*study.op).empty() ? ">>>>><<" : ">>><<")};
}

std::string sweep_page(const Study& study, std::span<const Point> points, const Plotted& plotted,
                       const std::string& command) {
  HtmlPage page(study.title.empty() ? "A sweep of " + study.op->name : study.title);
  page.table({{"Made by"}, {command}}, "$");
  const std::vector<std::string> fixed = fixed_flags_of(study);
  page.paragraph(fmt::format("{} points of {}{}{}.", points.size(), study.op->name, fixed.empty() ? "" : ", all with ",
                             join(fixed)));
  if (const std::vector<Frontier> frontiers = frontiers_of(study, points); !frontiers.empty())
    add_frontiers(page, frontiers);
  if (const std::vector<std::string> warnings = warnings_of(points); !warnings.empty()) {
    page.heading("Warnings");
    page.list(warnings);
  }
  if (!study.varied().empty()) {
    if (compares_schedules(study, points) && !study.least) add_break_evens(page, study, points);
    add_cross_overs(page, study, points);
    add_figures(page, study, points, plotted);
  }
  page.heading("Points");
  if (points.size() > most_lines_of_text)
    page.paragraph(fmt::format("The first {}; --csv gives all.", most_lines_of_text));
  const std::span<const Point> first = points.first(std::min(points.size(), most_lines_of_text));
  const auto [rows, alignment] =
      study.least ? least_table(study, *study.least, first) : with_shares(summary_table(study, first), study, first);
  page.table(rows, alignment);
  return page.text();
}

std::string sweep_figure(const Study& study, std::span<const Point> points, const Plotted& plotted) {
  const std::vector<Frontier> frontiers =
      plotted.is_the_default && !study.least ? frontiers_of(study, points) : std::vector<Frontier>{};
  if (frontiers.empty()) return SweepFigures(study, points).main_figure(plotted);
  return frontier_figure(frontiers, join(fixed_flags_of(study)));
}

}  // namespace fusesim
