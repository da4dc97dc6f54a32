#include "fusesim/base/heat_map.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "fusesim/base/svg.hpp"

namespace fusesim {
namespace {

constexpr double widest_heading = 170;
constexpr double kind_opacity = 0.45;

/// Shades of one colour for a map's values. They follow the logarithm if all values are positive.
class Shades {
 public:
  explicit Shades(const HeatMap& map) {
    std::vector<double> values;
    for (const HeatMap::Cell& cell : map.cells) {
      if (cell.value) values.push_back(*cell.value);
    }
    if (values.empty()) return;
    const auto [least, most] = std::ranges::minmax(values);
    best_ = map.lower_is_better ? least : most;
    worst_ = map.lower_is_better ? most : least;
    is_logarithmic_ = least > 0;
  }

  /// The value at a share of the way from the worst to the best.
  double value_at(double share) const {
    return is_logarithmic_ ? worst_ * std::pow(best_ / worst_, share) : std::lerp(worst_, best_, share);
  }

  /// Even the deepest shade leaves dark text legible.
  std::string box(double x, double y, double across, double down, double value) const {
    const double share = best_ == worst_   ? 1
                         : is_logarithmic_ ? std::log(value / worst_) / std::log(best_ / worst_)
                                           : (value - worst_) / (best_ - worst_);
    return svg::box(x, y, across, down, svg::colour_of(0), std::round(4 + 61 * share) / 100);
  }

 private:
  double best_ = 0;
  double worst_ = 0;
  bool is_logarithmic_ = false;
};

std::vector<svg::LegendEntry> legend_of(const HeatMap& map, const Shades& shades) {
  std::vector<svg::LegendEntry> legend;
  if (std::ranges::none_of(map.cells, [](const HeatMap::Cell& cell) { return cell.value.has_value(); })) {
    std::map<std::string, size_t> kinds;
    for (const HeatMap::Cell& cell : map.cells) {
      if (!cell.kind.empty()) kinds[cell.kind] = cell.colour;
    }
    legend.reserve(kinds.size());
    for (const auto& [kind, colour] : kinds)
      legend.push_back({kind, svg::box(-10, -6, 20, 12, svg::colour_of(colour), kind_opacity)});
    return legend;
  }
  for (const double share : {1.0, 2.0 / 3, 1.0 / 3, 0.0}) {
    const double value = shades.value_at(share);
    if (legend.empty() || legend.back().name != map.value_label(value))
      legend.push_back({map.value_label(value), shades.box(-10, -6, 20, 12, value)});
  }
  legend.front().name = fmt::format("best {}: {}", map.value_name, legend.front().name);
  return legend;
}

double widest_of(const std::vector<std::string>& texts, double size) {
  double most = 0;
  for (const std::string& text : texts)
    most = std::max(most, svg::width_of(svg::shortened(text, widest_heading, size), size));
  return most;
}

}  // namespace

std::string to_svg(const HeatMap& map) {
  constexpr double cell_line = 15;
  const double left = svg::margin + widest_of(map.rows, svg::type_size) + 8;
  const auto columns = static_cast<double>(map.columns.size());
  double step = std::max(widest_of(map.columns, svg::type_size) + 8, (svg::width - left - svg::margin) / columns);
  double rise = 0;
  for (const HeatMap::Cell& cell : map.cells) {
    step = std::max(step, widest_of(cell.lines, svg::small_type) + 8);
    rise = std::max(rise, cell_line * static_cast<double>(cell.lines.size()));
  }
  rise = std::max(rise, cell_line) + 10;
  svg::Sheet sheet(map.title, map.note, left + columns * step + svg::margin - 0.01);
  const double top = sheet.foot() + 32;
  const auto x_of = [&](size_t column) { return left + static_cast<double>(column) * step; };
  const auto y_of = [&](size_t row) { return top + static_cast<double>(row) * rise; };
  const double bottom = y_of(map.rows.size());

  sheet.add(svg::text(svg::margin, top - 8, "start", map.y_name));
  sheet.add(svg::text(left + columns * step / 2, bottom + 35, "middle", map.x_name));
  for (size_t column = 0; column < map.columns.size(); ++column)
    sheet.add(
        svg::text(x_of(column) + step / 2, bottom + 16, "middle", svg::shortened(map.columns[column], widest_heading)));
  for (size_t row = 0; row < map.rows.size(); ++row)
    sheet.add(svg::text(left - 8, y_of(row) + rise / 2 + 4, "end", svg::shortened(map.rows[row], widest_heading)));

  const Shades shades(map);
  const std::string small = fmt::format(R"( font-size="{}")", svg::small_type);
  for (const HeatMap::Cell& cell : map.cells) {
    const double x = x_of(cell.column);
    double y = y_of(cell.row);
    if (cell.value) sheet.add(shades.box(x, y, step - 1, rise - 1, *cell.value));
    if (!cell.kind.empty()) sheet.add(svg::box(x, y, step - 1, rise - 1, svg::colour_of(cell.colour), kind_opacity));
    for (const std::string& line : cell.lines) {
      y += cell_line;
      sheet.add(svg::text(x + step / 2, y + 1, "middle", svg::shortened(line, widest_heading, svg::small_type), small));
    }
  }
  sheet.advance_to(bottom + 40);
  sheet.add_legend(legend_of(map, shades));
  return sheet.element();
}

}  // namespace fusesim
