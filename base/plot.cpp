#include "fusesim/base/plot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "fusesim/base/svg.hpp"
#include "fusesim/base/ticks.hpp"

namespace fusesim {
namespace {

using Spot = std::pair<double, double>;

std::vector<double> ticks_of(const Plot& plot, const Axis& axis, double Spot::*coordinate) {
  if (!axis.ticks.empty()) return axis.ticks;
  std::vector<double> values;
  for (const Series& series : plot.series) {
    for (const Spot& point : series.points) {
      if (const double value = point.*coordinate;
          axis.is_linear ? std::isfinite(value) : std::isnormal(value) && value > 0)
        values.push_back(value);
    }
  }
  if (values.empty()) values = {1};
  const auto [least, most] = std::ranges::minmax(values);
  return axis.is_linear ? linear_ticks(least, most) : logarithmic_ticks(least, most, axis.base);
}

/// Maps an axis's values to places in the figure.
struct Scale {
  std::vector<double> ticks;
  bool is_linear = false;
  double from = 0;
  double to = 0;

  double operator()(double value) const {
    const auto warped = [&](double each) { return is_linear ? each : std::log(each); };
    if (ticks.size() == 1) return (from + to) / 2;
    if (std::isinf(value) && value > 0) return to + std::copysign(9, to - from);
    const double share = (warped(value) - warped(ticks.front())) / (warped(ticks.back()) - warped(ticks.front()));
    return from + (share > 0 ? std::min(share, 1.0) : 0) * (to - from);
  }
};

std::string shape_of(const Series& series, const std::vector<Spot>& spots, double band_opacity = 0) {
  using Style = Series::Style;
  const Style style = series.style;
  std::string path;
  for (size_t index = 0; index < spots.size(); ++index) {
    const bool joins = style == Style::bars ? index % 2 == 1 : style >= Style::line && index > 0;
    path += fmt::format("{}{:.1f} {:.1f}", joins ? 'L' : 'M', spots[index].first, spots[index].second);
    if (style == Style::dots) path += "h0";
    if (style == Style::crosses) path += "m-4-4l8 8m0-8l-8 8";
    if (style == Style::bars) path += "m-3 0h6m-3 0";
  }
  const char* colour = svg::colour_of(series.colour);
  if (style == Style::band)
    return fmt::format(R"(<path d="{}" fill="{}" opacity="{:.2f}"/>)", path, colour, band_opacity);
  constexpr size_t crowd = 300;
  const char* look = style == Style::dashes ? R"(stroke-dasharray="3 4" opacity=".7")"
                     : style == Style::line ? R"(stroke-width="2" stroke-linejoin="round")"
                     : style != Style::dots ? R"(stroke-width="1.3")"
                     : spots.size() > crowd ? R"(stroke-width="3" opacity=".45")"
                                            : R"(stroke-width="6" opacity=".85")";
  return fmt::format(R"(<path d="{}" fill="none" stroke-linecap="round" stroke="{}" {}/>)", path, colour, look);
}

std::string symbol_of(const Series& series) {
  using Style = Series::Style;
  if (series.style == Style::band) return svg::box(-10, -6, 20, 12, svg::colour_of(series.colour), 0.3);
  if (series.style == Style::bars) return shape_of(series, {{0, -5}, {0, 5}});
  return series.style >= Style::line ? shape_of(series, {{-9, 0}, {9, 0}}) : shape_of(series, {{0, 0}});
}

std::string labels_of(const Series& series, const std::vector<Spot>& spots) {
  constexpr double room = 17;
  const double side = series.labels_above ? 1 : -1;
  const std::string look = fmt::format(R"( font-size="{}" fill="{}")", svg::small_type, svg::colour_of(series.colour));
  std::string texts;
  Spot last{-room, -room};
  for (size_t index = 0; index < series.labels.size(); ++index) {
    const Spot at = spots[index];
    if (series.labels[index].empty() || std::hypot(at.first - last.first, at.second - last.second) < room) continue;
    last = at;
    const bool runs_right = series.labels_above && at.first + 4 + svg::width_of(series.labels[index]) < svg::width;
    texts += svg::text(at.first + (runs_right ? 4 : -4), at.second + 4 - 9 * side, runs_right ? "start" : "end",
                       series.labels[index], look);
  }
  return texts;
}

constexpr double widest_tick = 130;

/// Labels the ticks of the x axis that have room, and always the last.
std::string labels_along(const Axis& axis, const Scale& x, double y) {
  constexpr double gap = 6;
  const auto label_at = [&](double tick) { return svg::shortened(axis.label(tick), widest_tick); };
  const double last_begins = x(x.ticks.back()) - svg::width_of(label_at(x.ticks.back())) / 2;
  std::string texts;
  double free_from = 0;
  for (const double tick : x.ticks) {
    const std::string label = label_at(tick);
    const double half = svg::width_of(label) / 2;
    if (tick != x.ticks.back() && (x(tick) - half < free_from || x(tick) + half + gap > last_begins)) continue;
    texts += svg::text(x(tick), y, "middle", label);
    free_from = x(tick) + half + gap;
  }
  return texts;
}

std::string frame_of(const Plot& plot, const Scale& x, const Scale& y) {
  std::string grid;
  std::string texts = labels_along(plot.x, x, y.from + 18);
  for (const double tick : x.ticks) grid += fmt::format("M{:.1f} {}V{}", x(tick), y.to, y.from);
  double free_below = y.from + svg::type_size;
  for (const double tick : y.ticks) {
    grid += fmt::format("M{:.1f} {:.1f}H{:.1f}", x.from, y(tick), x.to);
    if (y(tick) > free_below) continue;
    texts += svg::text(x.from - 7, y(tick) + 4, "end", plot.y.label(tick));
    free_below = y(tick) - svg::line_height;
  }
  return fmt::format(R"(<path d="{}" stroke="#dfe3e9"/><path d="M{:.1f} {}V{}H{:.1f}" fill="none" stroke="#555d6b"/>)",
                     grid, x.from, y.to, y.from, x.to) +
         texts + svg::text((x.from + x.to) / 2, y.from + 37, "middle", svg::shortened(plot.x.name, x.to - x.from)) +
         svg::text(-(y.from + y.to) / 2, svg::margin + 9, "middle", svg::shortened(plot.y.name, y.from - y.to + 60),
                   R"svg( transform="rotate(-90)")svg");
}

}  // namespace

std::string to_svg(const Plot& plot) {
  constexpr double height = 250;
  constexpr double strip = 7;
  svg::Sheet sheet(plot.title, plot.note);
  const double top = sheet.foot() + (plot.regions.empty() ? 22 : 32);
  const Scale y{ticks_of(plot, plot.y, &Spot::second), plot.y.is_linear, top + height, top};
  Scale x{ticks_of(plot, plot.x, &Spot::first), plot.x.is_linear};
  const auto overhang = [&](double tick) { return std::min(svg::width_of(plot.x.label(tick)), widest_tick) / 2 + 4; };
  x.from = std::max(overhang(x.ticks.front()), svg::width_of(plot.regions_name, svg::small_type) + 12);
  for (const double tick : y.ticks) x.from = std::max(x.from, svg::width_of(plot.y.label(tick)) + 34);
  x.to = svg::width - std::max(overhang(x.ticks.back()), 2 * svg::margin);
  sheet.add(frame_of(plot, x, y));

  if (!plot.regions.empty())
    sheet.add(svg::text(x.from - 7, top - 12, "end", plot.regions_name, R"( font-size="12" fill="#555d6b")"));
  for (const auto& [from, to, colour] : plot.regions)
    sheet.add(svg::box(x(from), top - 13 - strip, x(to) - x(from), strip, svg::colour_of(colour)));

  // Many bands are fainter, so that the lines stand out where they all overlap.
  const auto bands = std::ranges::count(plot.series, Series::Style::band, &Series::style);
  const double band_opacity = 0.5 / std::max(static_cast<double>(bands), 3.0);
  std::vector<svg::LegendEntry> legend;
  for (const Series& series : plot.series) {
    std::vector<Spot> spots;
    spots.reserve(series.points.size());
    for (const auto& [across, up] : series.points) spots.emplace_back(x(across), y(up));
    if (!spots.empty()) sheet.add(shape_of(series, spots, band_opacity) + labels_of(series, spots));
    if (!series.name.empty()) legend.push_back({series.name, symbol_of(series)});
  }
  sheet.advance_to(y.from + 42);
  sheet.add_legend(legend);
  return sheet.element();
}

}  // namespace fusesim
