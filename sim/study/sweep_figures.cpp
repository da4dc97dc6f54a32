#include "fusesim/sim/study/sweep_figures.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "fusesim/base/text.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/sim/study/cross_overs.hpp"
#include "fusesim/sim/study/figure_table.hpp"

namespace fusesim {
namespace {

constexpr size_t most_curves = 8;

/// At most `most` indices below `count`, evenly spread, including the first and the last.
std::vector<size_t> spread_over(size_t count, size_t most) {
  std::vector<size_t> places(std::min(count, most));
  for (size_t index = 1; index < places.size(); ++index) places[index] = index * (count - 1) / (places.size() - 1);
  return places;
}

/// An axis's name, with its unit where the values' labels have none.
std::string heading_of(const StudyAxis& axis) {
  if (axis.name == "m") return "m (rows of the product)";
  if (axis.name == "bytes") return "message size";
  const bool has_factors = is_a_key(axis.name) && is_a_factor(axis.values.front().label);
  return has_factors ? axis.name + " (times the system's)" : axis.name;
}

/// A search that met its goal at the last value that it tried gives only a bound. Among least values, a most says so.
std::string bound_text(const Threshold& least, bool are_all_the_most) {
  if (least.ends_at_memory) return "memory";
  if (least.outcome == Threshold::Outcome::found && least.is_the_most && !are_all_the_most) return "at most";
  return least.outcome != Threshold::Outcome::always ? "" : least.is_the_most ? "or more" : "or less";
}

std::string lead_text(const Margin& margin) { return fmt::format("{:.2f}x", margin.ratio); }
std::string interval_text(const Margin& margin) { return fmt::format("{:.2f}–{:.2f}", margin.low, margin.high); }

}  // namespace

bool compares_schedules(const Study& study, std::span<const Point> points) {
  const auto has_several = [](const Point& point) { return point.rows.size() > 1; };
  return study.op->schedules.size() > 1 && (study.op->usual_ranks != 1 || std::ranges::any_of(points, has_several));
}

std::vector<std::string> fixed_flags_of(const Study& study) {
  const auto words_at = [&](size_t point) {
    std::vector<std::string> words;
    for (const auto& [name, value] : study.given_at(point)) {
      std::ranges::copy(name == "set" ? split(value, " ") : std::vector{fmt::format("{}={}", name, value)},
                        std::back_inserter(words));
    }
    return words;
  };
  std::vector<std::string> fixed = words_at(0);
  for (const StudyAxis* axis : study.varied()) {
    // Only variants may agree with their neighbour and differ further on.
    for (size_t place = 1; place < (axis->name == "variant" ? axis->values.size() : 2); ++place) {
      const std::vector<std::string> words = words_at(place * study.stride_of(*axis));
      std::erase_if(fixed, [&](const std::string& word) { return std::ranges::count(words, word) == 0; });
    }
  }
  if (study.schedules.size() == 1) fixed.push_back("schedule=" + study.schedules.front()->name);
  return fixed;
}

SweepFigures::SweepFigures(const Study& study, std::span<const Point> points)
    : study_(study), points_(points), axes_(axes_by_interest(study)), seeks_the_most_(seeks_the_most(points)) {
  std::vector<Curve> all = curves_of(study, points);
  all_curves_ = all.size();
  for (const size_t index : spread_over(all.size(), most_curves)) curves_.push_back(std::move(all[index]));
  note_ = join(fixed_flags_of(study));
  if (!note_.empty()) note_ += ".";

  const StudyAxis& main = *axes_.front();
  const auto sizes = magnitudes_of(main);
  has_order_ = sizes.has_value();
  positions_ = sizes.value_or(std::vector<double>(main.values.size()));
  if (!has_order_) std::iota(positions_.begin(), positions_.end(), 0);
  x_ = {.name = heading_of(main), .label = [positions = positions_, &main](double position) {
          const auto found = std::ranges::find(positions, position);
          return found == positions.end() ? "" : label_of(main, found - positions.begin());
        }};
  x_.is_linear = positions_.front() <= 0 || positions_.back() < 3 * positions_.front();
  const auto gap = [&](double from, double to) { return x_.is_linear ? to - from : std::log(to / from); };
  const double least_gap = gap(positions_.front(), positions_.back()) / 12.01;
  for (const double position : positions_) {
    if (x_.ticks.empty() || position == positions_.back() ||
        std::min(gap(x_.ticks.back(), position), gap(position, positions_.back())) >= least_gap)
      x_.ticks.push_back(position);
  }
  if (has_order_) return;
  // Names get half a step of room on either side.
  x_.ticks.insert(x_.ticks.begin(), -0.5);
  x_.ticks.push_back(positions_.back() + 0.5);
}

std::string SweepFigures::title_of(const Plotted& plotted) const {
  return plotted.is_an_answer() ? least_heading(*study_.least, points_)
                                : fmt::format("{} of {}", plotted.title, study_.op->name);
}

std::string SweepFigures::note_of(const Plotted& plotted) const {
  if (!study_.least) return note_;
  if (!plotted.is_an_answer())
    return fmt::format("{} Each point has the {} that its search found.", note_, study_.least->knob);
  return fmt::format("{}: {}", study_.op->name, note_);
}

size_t SweepFigures::colour_of(const std::string& schedule) const {
  const size_t place =
      std::ranges::find(study_.op->schedules, schedule, &ScheduleKind::name) - study_.op->schedules.begin();
  return place == 0 ? grey : place - 1;
}

SweepFigures::Line SweepFigures::line_of(const Curve& curve, std::string name, size_t colour,
                                         const std::function<const SweepRow*(const Point&)>& pick) const {
  constexpr size_t most_points_a_line = 400;
  Line line{std::move(name), colour};
  for (const size_t index : spread_over(curve.points.size(), most_points_a_line)) {
    const Point* point = curve.points[index];
    if (const SweepRow* row = pick(*point))
      line.samples.push_back({study_.place_on(*axes_.front(), point->number), point, row});
  }
  return line;
}

void SweepFigures::add_line(Plot& plot, const Line& line, const Plotted& plotted, double offset) const {
  using Style = Series::Style;
  constexpr size_t most_dots = 24;
  Series middle{line.name, has_order_ ? Style::line : Style::dots, line.colour};
  middle.labels_above = true;
  Series bounds{"", Style::band, line.colour};
  Series misses{"", Style::crosses, line.colour};
  for (const auto& [place, point, row] : line.samples) {
    const std::optional<Reading> reading = plotted.read(*point, *row);
    const double x = positions_[place] + offset;
    if (!reading && plotted.is_an_answer()) misses.points.emplace_back(x, unlimited);
    if (!reading) continue;
    middle.points.emplace_back(x, reading->value);
    if (plotted.is_an_answer()) middle.labels.push_back(bound_text(*point->least, seeks_the_most_));
    bounds.points.insert(bounds.points.end(), {{x, reading->low}, {x, reading->high}});
  }
  if (middle.points.empty() && misses.points.empty()) return;
  if (!has_order_ || middle.points.size() == 1) {
    bounds.style = Style::bars;
  } else {
    // The outline runs along the lower ends, and back along the upper.
    std::vector<std::pair<double, double>> outline(bounds.points.size());
    for (size_t index = 0; index < outline.size(); ++index)
      outline[index % 2 == 0 ? index / 2 : outline.size() - 1 - index / 2] = bounds.points[index];
    bounds.points = std::move(outline);
  }
  plot.series.insert(plot.series.begin(), std::move(bounds));
  if (has_order_ && middle.points.size() <= most_dots)
    plot.series.push_back({"", Style::dots, line.colour, middle.points});
  plot.series.insert(plot.series.end(), {std::move(middle), std::move(misses)});
}

void SweepFigures::mark_the_fastest(Plot& plot, const std::vector<Line>& lines) const {
  if (lines.size() < 2) return;
  std::map<size_t, std::pair<double, size_t>> fastest;
  for (const Line& line : lines) {
    for (const Sample& sample : line.samples) {
      auto& best = fastest.try_emplace(sample.place, sample.row->time, line.colour).first->second;
      if (sample.row->time < best.first) best = {sample.row->time, line.colour};
    }
  }
  const auto between = [&](size_t first, size_t second) {
    return x_.is_linear ? (positions_[first] + positions_[second]) / 2
                        : std::sqrt(positions_[first] * positions_[second]);
  };
  plot.regions_name = "fastest";
  const double overhang = has_order_ ? 0 : 0.5;
  for (auto at = fastest.begin(); at != fastest.end(); ++at) {
    const auto next = std::next(at);
    const double from = plot.regions.empty() ? positions_[at->first] - overhang : plot.regions.back().to;
    const size_t colour = at->second.second;
    if (plot.regions.empty() || plot.regions.back().colour != colour) plot.regions.push_back({from, from, colour});
    plot.regions.back().to = next == fastest.end() ? positions_[at->first] + overhang : between(at->first, next->first);
  }
}

Plot SweepFigures::plot_of(const std::vector<Line>& lines, const Plotted& plotted, const std::string& of_what) const {
  Plot plot{title_of(plotted) + of_what, x_, plotted.axis, {}, note_of(plotted)};
  const auto count = static_cast<double>(lines.size());
  for (size_t index = 0; index < lines.size(); ++index)
    add_line(plot, lines[index], plotted,
             has_order_ ? 0 : (static_cast<double>(index) - (count - 1) / 2) * 0.6 / count);
  const auto has = [&](Series::Style style) {
    return std::ranges::any_of(plot.series,
                               [&](const Series& each) { return each.style == style && !each.points.empty(); });
  };
  const auto is_open = [](const Point& point) {
    return point.least && point.least->interval && !(point.least->interval->low && point.least->interval->high);
  };
  const bool has_open_end = plotted.is_an_answer() && std::ranges::any_of(points_, is_open);
  plot.series.push_back({has_open_end ? "80% interval, open where it meets the edge" : "80% interval",
                         has(Series::Style::band) ? Series::Style::band : Series::Style::bars, grey});
  if (has(Series::Style::crosses)) plot.series.push_back({"out of reach at any value", Series::Style::crosses, grey});
  // A whole number's answer, or a latency's, may be 0. An interval that ends there runs to the plot's edge.
  for (const Series& series : plot.series) {
    if (series.style == Series::Style::band || series.style == Series::Style::bars) continue;
    plot.y.is_linear |= std::ranges::any_of(series.points, [](const auto& point) { return point.second <= 0; });
  }
  if (plotted.mark) {
    plot.series.push_back(
        {"", Series::Style::dashes, grey - 1, {{x_.ticks.front(), *plotted.mark}, {x_.ticks.back(), *plotted.mark}}});
  }
  return plot;
}

Plot SweepFigures::overview(const Plotted& plotted) const {
  std::vector<Line> lines;
  lines.reserve(curves_.size());
  for (const Curve& curve : curves_) lines.push_back(line_of(curve, curve.name, lines.size(), &Point::fastest));
  const bool has_choice = compares_schedules(study_, points_) && study_.schedules.size() != 1;
  Plot plot = plot_of(lines, plotted, has_choice && !plotted.is_an_answer() ? ", with the fastest schedule" : "");
  if (curves_.size() < all_curves_)
    plot.note += fmt::format(" These are {} of {} curves.", curves_.size(), all_curves_);
  if (axes_.size() == 2 && axes_[1] == algorithm_axis(study_) && !study_.least) mark_the_fastest(plot, lines);
  return plot;
}

Plot SweepFigures::schedules_on(const Curve& curve, const Plotted& plotted) const {
  std::vector<Line> lines;
  for (const ScheduleKind& kind : study_.op->schedules) {
    Line line = line_of(curve, kind.name, colour_of(kind.name), [&](const Point& point) {
      const auto row = std::ranges::find(point.rows, kind.name, &SweepRow::schedule);
      return row != point.rows.end() && row->fault.empty() ? &*row : nullptr;
    });
    if (!line.samples.empty()) lines.push_back(std::move(line));
  }
  Plot plot = plot_of(lines, plotted, curve.name.empty() ? "" : ", with " + curve.name);
  mark_the_fastest(plot, lines);
  return plot;
}

std::vector<HeatMap> SweepFigures::maps(const HeatMap& blank, const CellFiller& fill) const {
  constexpr size_t most_columns = 12;
  constexpr size_t most_rows = 16;
  const StudyAxis* algorithms = algorithm_axis(study_);
  if (axes_.size() < 2 || axes_[1] == algorithms) return {};
  const StudyAxis& across = *axes_[0];
  const StudyAxis& down = *axes_[1];
  const std::vector<size_t> columns = spread_over(across.values.size(), most_columns);
  const std::vector<size_t> rows = spread_over(down.values.size(), most_rows);
  using Cells = std::map<std::pair<size_t, size_t>, std::vector<const Point*>>;
  std::map<std::string, Cells> by_name;
  for (const Point& point : points_) {
    const auto column = std::ranges::find(columns, study_.place_on(across, point.number));
    const auto row = std::ranges::find(rows, study_.place_on(down, point.number));
    if (column == columns.end() || row == rows.end() || point.fastest() == nullptr) continue;
    const std::string name = name_of(study_, point.number, {&across, &down, algorithms});
    if (by_name.size() < most_curves || by_name.contains(name))
      by_name[name][{column - columns.begin(), row - rows.begin()}].push_back(&point);
  }
  std::vector<HeatMap> filled;
  for (auto& [name, cells] : by_name) {
    HeatMap map = blank;
    if (!name.empty()) map.title.append(", with ").append(name);
    map.x_name = heading_of(across);
    map.y_name = heading_of(down);
    for (const size_t place : columns) map.columns.push_back(label_of(across, place));
    for (const size_t place : rows) map.rows.push_back(label_of(down, place));
    for (auto& [place, points] : cells) {
      std::ranges::stable_sort(points, {}, [](const Point* point) { return point->fastest()->time; });
      HeatMap::Cell cell{place.first, place.second};
      fill(cell, points);
      if (!cell.lines.empty()) map.cells.push_back(std::move(cell));
    }
    if (!map.cells.empty()) filled.push_back(std::move(map));
  }
  return filled;
}

std::vector<HeatMap> SweepFigures::maps_of(const Plotted& plotted) const {
  const HeatMap blank{.title = title_of(plotted),
                      .note = note_of(plotted) + " Under each value is its 80% interval.",
                      .value_name = plotted.axis.name,
                      .value_label = plotted.axis.label,
                      .lower_is_better = plotted.lower_is_better && !(plotted.is_an_answer() && seeks_the_most_)};
  return maps(blank, [&](HeatMap::Cell& cell, std::span<const Point* const> points) {
    const std::optional<Reading> reading = plotted.read(*points.front(), *points.front()->fastest());
    if (!reading && plotted.is_an_answer()) cell = {cell.column, cell.row, {"out of", "reach"}, std::nullopt};
    if (!reading) return;
    cell.value = reading->value;
    cell.lines = plotted.lines_of(*reading);
    if (const std::string bound = plotted.is_an_answer() ? bound_text(*points.front()->least, seeks_the_most_) : "";
        !bound.empty())
      cell.lines = {cell.lines.front(), bound};
  });
}

std::vector<HeatMap> SweepFigures::maps_of_schedules() const {
  const HeatMap blank{.title = "The fastest schedule of " + study_.op->name,
                      .note = note_ + " A cell gives its lead over the next, with an 80% interval."};
  return maps(blank, [&](HeatMap::Cell& cell, std::span<const Point* const> points) {
    const SweepRow* best = points.front()->fastest();
    const SweepRow* next = nullptr;
    for (const SweepRow& row : points.front()->rows) {
      if (&row != best && row.fault.empty() && (next == nullptr || row.time < next->time)) next = &row;
    }
    if (next == nullptr || best->time <= 0) return;
    const Margin margin = margin_of(*best, *next, true);
    cell.kind = best->schedule;
    cell.colour = colour_of(best->schedule);
    cell.lines = {lead_text(margin), interval_text(margin)};
  });
}

std::vector<HeatMap> SweepFigures::maps_of_algorithms() const {
  const HeatMap blank{.title = "The fastest algorithm of " + study_.op->name,
                      .note = note_ + " A cell gives its lead over the next, with an 80% interval."};
  return maps(blank,
              [&, algorithms = algorithm_axis(study_)](HeatMap::Cell& cell, std::span<const Point* const> points) {
                if (points.size() < 2 || points[0]->fastest()->time <= 0) return;
                const Margin margin = margin_of(*points[0]->fastest(), *points[1]->fastest(), false);
                cell.colour = study_.place_on(*algorithms, points[0]->number);
                cell.kind = algorithms->values[cell.colour].label;
                cell.lines = {lead_text(margin), interval_text(margin)};
              });
}

std::string SweepFigures::main_figure(const Plotted& plotted) const {
  const auto titled = [&](auto figure) {
    if (!study_.title.empty())
      figure.note = fmt::format("{}. {}", std::exchange(figure.title, study_.title), figure.note);
    return to_svg(figure);
  };
  if (const auto maps = maps_of_algorithms(); maps.size() == 1 && plotted.is_the_default && !study_.least)
    return titled(maps.front());
  if (const auto maps = maps_of(plotted); maps.size() == 1 && all_curves_ > most_curves) return titled(maps.front());
  const bool shows_schedules = curves_.size() == 1 && compares_schedules(study_, points_) && !plotted.is_an_answer();
  return titled(shows_schedules ? schedules_on(curves_.front(), plotted) : overview(plotted));
}

}  // namespace fusesim
