#include "fusesim/sim/study/sweep_report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "fusesim/base/html.hpp"
#include "fusesim/base/plot.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/sim/study/curves.hpp"

namespace fusesim {
namespace {

constexpr size_t most_curves = 8;
constexpr size_t most_points_a_line = 400;
constexpr size_t most_lines_of_text = 200;

/// At most `most` indices below `count`, evenly spread, including the first and the last.
std::vector<size_t> sample(size_t count, size_t most) {
  std::vector<size_t> places(std::min(count, most));
  for (size_t index = 1; index < places.size(); ++index) places[index] = index * (count - 1) / (places.size() - 1);
  return places;
}

std::string label_of(const StudyAxis& axis, size_t place) {
  const std::string& label = axis.values[place].label;
  const bool is_bytes =
      axis.name == "bytes" && label.find_first_not_of("0123456789") == std::string::npos && label.size() < 19;
  return is_bytes ? format_bytes(std::stod(label)) : label;
}

/// Whether the points have schedules to compare. Attention has those only over several ranks.
bool compares_schedules(const Study& study, std::span<const Point> points) {
  const auto has_several = [](const Point& point) { return point.rows.size() > 1; };
  return study.op->schedules.size() > 1 && (study.op->usual_ranks != 1 || std::ranges::any_of(points, has_several));
}

class Charts {
 public:
  Charts(const Study& study, std::span<const Point> points)
      : study_(study), points_(points), axes_(axes_by_interest(study)) {
    const StudyAxis& main = *axes_.front();
    sizes_ = magnitudes_of(main).value_or(std::vector<double>{0});
    // Values that have no size, or that include a zero, are spaced evenly.
    if (sizes_.front() <= 0) {
      sizes_.resize(main.values.size());
      for (size_t place = 0; place < sizes_.size(); ++place)
        sizes_[place] = std::exp(static_cast<double>(place) / static_cast<double>(sizes_.size()));
    }
    x_ = {.name = main.name, .label = [this, &main](double size) {
            return label_of(main, std::ranges::lower_bound(sizes_, size) - sizes_.begin());
          }};
    const double least_gap = std::log(sizes_.back() / sizes_.front()) / 9;
    for (const double size : sizes_) {
      const bool has_room = x_.ticks.empty() || std::min(std::log(size / x_.ticks.back()),
                                                         std::log(sizes_.back() / size)) >= least_gap * 0.999;
      if (has_room || size == sizes_.back()) x_.ticks.push_back(size);
    }
  }

  /// Plots the fastest schedule of each curve.
  std::vector<std::string> overview(std::span<const Curve> curves) const {
    std::array plots{time_plot("Time of the fastest schedule"), speedup_plot("Its speed-up over serial")};
    for (size_t index = 0; index < curves.size(); ++index)
      add_lines(plots, curves[index], curves[index].name, index, [](const Point& point) { return point.fastest(); });
    return drawn(plots);
  }

  std::vector<std::string> schedules_on(const Curve& curve) const {
    const std::string lead = curve.name.empty() ? "" : curve.name + ": ";
    std::array plots{time_plot(lead + "time"), speedup_plot(lead + "speed-up over serial")};
    for (const ScheduleKind& kind : study_.op->schedules) {
      const std::string& name = kind.name;
      add_lines(plots, curve, name, colour_of(name), [&](const Point& point) {
        const auto row = std::ranges::find(point.rows, name, &SweepRow::schedule);
        return row != point.rows.end() && row->fault.empty() ? &*row : nullptr;
      });
    }
    return drawn(plots);
  }

  std::vector<std::string> heat_maps() const {
    constexpr size_t most_cells = 24;
    if (axes_.size() < 2 || !compares_schedules(study_, points_)) return {};
    const StudyAxis& across = *axes_[0];
    const StudyAxis& down = *axes_[1];
    const std::vector<size_t> columns = sample(across.values.size(), most_cells);
    const std::vector<size_t> rows = sample(down.values.size(), most_cells);
    std::map<std::string, HeatMap> maps;
    for (const Point& point : points_) {
      const auto column = std::ranges::find(columns, study_.place_on(across, point.number));
      const auto row = std::ranges::find(rows, study_.place_on(down, point.number));
      if (column == columns.end() || row == rows.end()) continue;
      const std::string name = name_of(study_, point.number, {&across, &down});
      if (maps.size() == most_curves && !maps.contains(name)) continue;
      HeatMap& map = maps[name];
      map.title = name.empty() ? "The fastest schedule, and its speed-up" : name;
      const SweepRow* best = point.fastest();
      if (best == nullptr) continue;
      map.cells.push_back({static_cast<size_t>(column - columns.begin()), static_cast<size_t>(row - rows.begin()),
                           best->schedule, colour_of(best->schedule), fmt::format("{:.2f}", best->speedup)});
    }
    std::vector<std::string> pictures;
    for (auto& [name, map] : maps) {
      map.x_name = across.name;
      map.y_name = down.name;
      for (const size_t place : columns) map.columns.push_back(label_of(across, place));
      for (const size_t place : rows) map.rows.push_back(label_of(down, place));
      pictures.push_back(to_svg(map));
    }
    return pictures;
  }

 private:
  /// `serial` is grey.
  size_t colour_of(const std::string& schedule) const {
    constexpr size_t grey = 7;
    const size_t place =
        std::ranges::find(study_.op->schedules, schedule, &ScheduleKind::name) - study_.op->schedules.begin();
    return place == 0 ? grey : place - 1;
  }

  Plot time_plot(std::string title) const {
    return {std::move(title), x_, {"time", [](double time) {
                                     return time < 1e3 ? fmt::format("{:g} us", time)
                                                       : fmt::format("{:g} ms", time / 1e3);
                                   }}};
  }
  Plot speedup_plot(std::string title) const {
    return {std::move(title), x_, {"speed-up", [](double speedup) { return fmt::format("{:.3g}x", speedup); }}};
  }

  template <typename Pick>
  void add_lines(std::array<Plot, 2>& plots, const Curve& curve, const std::string& name, size_t colour,
                 const Pick& pick) const {
    constexpr std::array<std::array<double SweepRow::*, 3>, 2> figures{
        {{&SweepRow::time, &SweepRow::low, &SweepRow::high},
         {&SweepRow::speedup, &SweepRow::speedup_low, &SweepRow::speedup_high}}};
    for (size_t plot = 0; plot < plots.size(); ++plot) {
      const auto [middle, low, high] = figures.at(plot);
      Series line{name, Series::Style::line, colour};
      Series band{"", Series::Style::band, colour};
      for (const size_t index : sample(curve.points.size(), most_points_a_line)) {
        const SweepRow* row = pick(*curve.points[index]);
        if (row == nullptr || row->low <= 0) continue;
        const double x = sizes_[study_.place_on(*axes_.front(), curve.points[index]->number)];
        line.points.emplace_back(x, row->*middle);
        band.points.emplace_back(x, row->*high);
        band.points.insert(band.points.begin(), {x, row->*low});
      }
      if (line.points.empty()) continue;
      if (line.points.size() == 1) line.style = Series::Style::dots;
      std::vector<Series>& series = plots.at(plot).series;
      series.insert(series.begin(), std::move(band));
      series.push_back(std::move(line));
    }
  }

  /// Speed-ups lie close to 1, so powers of ten will not do as their ticks.
  static std::vector<double> speedup_ticks(const Plot& plot) {
    double least = 0.95;
    double most = 1.05;
    for (const Series& series : plot.series) {
      for (const auto& [x, speedup] : series.style == Series::Style::band ? Series{}.points : series.points) {
        least = std::min(least, speedup / 1.05);
        most = std::max(most, speedup * 1.1);
      }
    }
    const std::vector<double> ladder =
        most / least < 2 ? std::vector{0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3, 1.4, 1.6, 1.8, 2.0}
                         : std::vector{0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.4, 2.0, 3.0, 5.0, 10.0};
    return {std::max(std::ranges::upper_bound(ladder, least), ladder.begin() + 1) - 1,
            std::min(std::ranges::lower_bound(ladder, most), ladder.end() - 1) + 1};
  }

  std::vector<std::string> drawn(std::array<Plot, 2>& plots) const {
    plots[1].y.ticks = speedup_ticks(plots[1]);
    if (!compares_schedules(study_, points_)) return {to_svg(plots[0])};
    return {to_svg(plots[0]), to_svg(plots[1])};
  }

  const Study& study_;
  std::span<const Point> points_;
  std::vector<const StudyAxis*> axes_;
  std::vector<double> sizes_;
  Axis x_;
};

void add_charts(HtmlPage& page, const Study& study, std::span<const Point> points) {
  const Charts charts(study, points);
  std::vector<Curve> all = curves_of(study, points);
  std::vector<Curve> curves;
  for (const size_t index : sample(all.size(), most_curves)) curves.push_back(std::move(all[index]));
  if (const auto maps = charts.heat_maps(); !maps.empty()) {
    page.heading("The best schedule");
    page.figures(maps);
  }
  page.heading("Curves");
  page.paragraph(
      "Shaded bands are 80% intervals." +
      (curves.size() < all.size() ? fmt::format(" These are {} of {} curves.", curves.size(), all.size()) : ""));
  if (curves.size() > 1) page.figures(charts.overview(curves));
  if (curves.size() > 1 && !compares_schedules(study, points)) return;
  for (const Curve& curve : curves) page.figures(charts.schedules_on(curve));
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
    for (const StudyAxis* axis : axes) cells.push_back(printable(label_of(*axis, study.place_on(*axis, point.number))));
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

std::string sweep_report(const Study& study, std::span<const Point> points, const std::string& command) {
  HtmlPage page(study.title.empty() ? "A sweep of " + study.op->name : study.title);
  page.table({{"Made by"}, {command}}, "$");
  std::vector<std::string> fixed;
  for (const auto& [name, value] : study.given_at(0)) {
    const auto sets_flag = [&, &flag = name](const StudyAxis* axis) {
      return std::ranges::any_of(axis->values, [&](const StudyAxis::Value& each) { return each.flags.contains(flag); });
    };
    if (std::ranges::none_of(study.varied(), sets_flag)) fixed.push_back(fmt::format("{} {}", name, value));
  }
  page.paragraph(fmt::format("{} points of {}{}{}.", points.size(), study.op->name, fixed.empty() ? "" : ", all with ",
                             join(fixed)));
  if (const std::vector<Frontier> frontiers = frontiers_of(study, points); !frontiers.empty())
    add_frontiers(page, frontiers);
  if (const std::vector<std::string> warnings = warnings_of(points); !warnings.empty()) {
    page.heading("Warnings");
    page.list(warnings);
  }

  if (compares_schedules(study, points) && !study.varied().empty()) {
    page.heading("Break-even points");
    std::vector<std::string> lines;
    for (const BreakEven& each : find_break_evens(study, points)) lines.push_back(each.text());
    if (lines.size() > most_lines_of_text) {
      lines[most_lines_of_text] = fmt::format("and {} more, which --json gives", lines.size() - most_lines_of_text);
      lines.resize(most_lines_of_text + 1);
    }
    lines.empty() ? page.paragraph("No schedule turns from a loss to a gain, or back, within this sweep.")
                  : page.list(lines);
  }
  if (!study.varied().empty()) add_charts(page, study, points);
  page.heading("Points");
  if (points.size() > most_lines_of_text)
    page.paragraph(fmt::format("The first {}; --csv gives all.", most_lines_of_text));
  const auto [rows, alignment] = summary_table(study, points.first(std::min(points.size(), most_lines_of_text)));
  page.table(rows, alignment);
  return page.text();
}

}  // namespace fusesim
