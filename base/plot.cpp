#include "fusesim/base/plot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "fusesim/base/html.hpp"

namespace fusesim {
namespace {

constexpr int width = 570;
constexpr int left = 64;
constexpr int right = width - 28;
constexpr int top = 30;
constexpr int bottom = 280;
constexpr int legend_top = bottom + 52;
constexpr int legend_line = 16;
constexpr size_t most_in_legend = 16;

/// The Okabe-Ito palette, which colour-blind readers can tell apart.
constexpr std::array colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c8c"};

const char* colour_of(size_t number) { return colours.at(number % colours.size()); }

using Point = std::pair<double, double>;

class Scale {
 public:
  Scale(const Plot& plot, const Axis& axis, double Point::*coordinate, int from, int to)
      : ticks_(axis.ticks), from_(from), to_(to) {
    if (!ticks_.empty()) return;
    std::vector<double> powers;
    for (const Series& series : plot.series) {
      for (const Point& point : series.points) powers.push_back(std::log(point.*coordinate) / std::log(axis.base));
    }
    const auto [least, most] = powers.empty() ? std::ranges::minmax_result<double>{0, 1} : std::ranges::minmax(powers);
    constexpr int most_steps = 7;
    const auto first = static_cast<int>(std::floor(least + 1e-9));
    const int span = std::max(static_cast<int>(std::ceil(most - 1e-9)) - first, 1);
    const int step = (span + most_steps - 1) / most_steps;
    for (int power = 0; power < span + step; power += step) ticks_.push_back(std::pow(axis.base, first + power));
  }

  const std::vector<double>& ticks() const { return ticks_; }

  double operator()(double value) const {
    const double share = std::log(value / ticks_.front()) / std::log(ticks_.back() / ticks_.front());
    return from_ + std::clamp(share, 0.0, 1.0) * (to_ - from_);
  }

 private:
  std::vector<double> ticks_;
  int from_;
  int to_;
};

std::string text_at(double x, double y, std::string_view anchor, std::string_view text, std::string_view more = "") {
  return fmt::format(R"(<text x="{:.0f}" y="{:.0f}" text-anchor="{}"{}>{}</text>)", x, y, anchor, more,
                     escape_html(text));
}

std::string draw(const Series& series, const Scale& x, const Scale& y) {
  using Style = Series::Style;
  std::string path;
  for (const auto& [across, up] : series.points) {
    const bool joins = series.style >= Style::line && !path.empty();
    path += fmt::format("{}{:.1f} {:.1f}", joins ? 'L' : 'M', x(across), y(up));
    if (series.style == Style::dots) path += "h0";
    if (series.style == Style::crosses) path += "m-4-4l8 8m0-8l-8 8";
  }
  if (series.style == Style::band)
    return fmt::format(R"(<path d="{}" fill="{}" opacity=".12"/>)", path, colour_of(series.colour));
  constexpr size_t crowd = 300;
  const char* look = series.style == Style::dashes  ? R"(stroke-dasharray="3 4" opacity=".6")"
                     : series.style != Style::dots  ? R"(stroke-width="1.5")"
                     : series.points.size() > crowd ? R"(stroke-width="3" opacity=".45")"
                                                    : R"(stroke-width="5" opacity=".8")";
  return fmt::format(R"(<path d="{}" fill="none" stroke-linecap="round" stroke="{}" {}/>)", path,
                     colour_of(series.colour), look);
}

std::string labels_of(const Series& series, const Scale& x, const Scale& y) {
  constexpr double room = 13;
  const double side = series.labels_above ? 1 : -1;
  std::string texts;
  Point last{-room, -room};
  for (size_t index = 0; index < series.labels.size(); ++index) {
    const Point at{x(series.points[index].first), y(series.points[index].second)};
    if (std::hypot(at.first - last.first, at.second - last.second) < room) continue;
    last = at;
    texts += text_at(at.first + 4 * side, at.second + 4 - 8 * side, series.labels_above ? "start" : "end",
                     series.labels[index], fmt::format(R"( font-size="9" fill="{}")", colour_of(series.colour)));
  }
  return texts;
}

std::string svg_of(std::string_view title, size_t across, size_t down, std::string_view body) {
  return fmt::format(
      R"(<svg role="img" aria-label="{0}" width="{1}" height="{2}" viewBox="0 0 {1} {2}" font-size="11" fill="#1d2330">{3}</svg>)"
      "\n",
      escape_html(title), across, down, body);
}

}  // namespace

std::string to_svg(const Plot& plot) {
  const Scale x(plot, plot.x, &Point::first, left, right);
  const Scale y(plot, plot.y, &Point::second, bottom, top);
  std::string body = text_at(left, top - 12, "start", plot.title, R"( font-size="14" font-weight="600")");
  std::string grid;
  for (const double tick : x.ticks()) {
    grid += fmt::format("M{:.0f} {}V{}", x(tick), top, bottom);
    body += text_at(x(tick), bottom + 15, "middle", plot.x.label(tick));
  }
  for (const double tick : y.ticks()) {
    grid += fmt::format("M{} {:.0f}H{}", left, y(tick), right);
    body += text_at(left - 6, y(tick) + 4, "end", plot.y.label(tick));
  }
  body += fmt::format(R"(<path d="{}" stroke="#dfe3e9"/>)", grid) +
          text_at((left + right) / 2.0, bottom + 32, "middle", plot.x.name) +
          text_at(-(top + bottom) / 2.0, 11, "middle", plot.y.name, R"svg( transform="rotate(-90)")svg");

  constexpr size_t longest_name = 40;
  size_t entries = 0;
  for (const Series& series : plot.series) {
    body += draw(series, x, y) + labels_of(series, x, y);
    if (series.name.empty() || entries == most_in_legend) continue;
    const size_t across = left + entries % 2 * (right - left) / 2;
    const size_t down = legend_top + entries / 2 * legend_line;
    body += fmt::format(R"(<circle cx="{}" cy="{}" r="4" fill="{}"/>)", across, down - 4, colour_of(series.colour)) +
            text_at(static_cast<double>(across + 9), static_cast<double>(down), "start",
                    series.name.substr(0, longest_name));
    ++entries;
  }
  return svg_of(plot.title, width, legend_top + (entries + 1) / 2 * legend_line, body);
}

std::string to_svg(const HeatMap& map) {
  constexpr size_t cell_width = 42;
  constexpr size_t cell_height = 24;
  constexpr size_t margin = 130;
  constexpr size_t longest_label = 18;
  const auto text = [](size_t x, size_t y, std::string_view anchor, std::string_view words,
                       std::string_view more = "") {
    return text_at(static_cast<double>(x), static_cast<double>(y), anchor, words, more);
  };
  const auto box = [](size_t x, size_t y, size_t across, size_t down, size_t colour) {
    return fmt::format(R"(<rect x="{}" y="{}" width="{}" height="{}" fill="{}" opacity=".5"/>)", x, y, across, down,
                       colour_of(colour));
  };
  size_t step = cell_width;
  for (const std::string& label : map.columns) step = std::max(step, 6 * std::min(label.size(), longest_label) + 6);
  const size_t end = margin + map.columns.size() * step;
  const size_t foot = top + map.rows.size() * cell_height;
  std::string body = text(margin, top - 12, "start", map.title, R"( font-size="14" font-weight="600")") +
                     text(margin - 6, top - 4, "end", map.y_name, R"( font-weight="600")") +
                     text((margin + end) / 2, foot + 30, "middle", map.x_name, R"( font-weight="600")");
  for (size_t column = 0; column < map.columns.size(); ++column)
    body += text(margin + column * step + step / 2, foot + 14, "middle", map.columns[column].substr(0, longest_label));
  for (size_t row = 0; row < map.rows.size(); ++row)
    body += text(margin - 6, top + row * cell_height + 16, "end", map.rows[row].substr(0, longest_label + 3));
  std::map<std::string, size_t> kinds;
  for (const HeatMap::Cell& cell : map.cells) {
    const size_t x = margin + cell.column * step;
    const size_t y = top + cell.row * cell_height;
    body += box(x, y, step - 1, cell_height - 1, cell.colour) + text(x + step / 2, y + 16, "middle", cell.text);
    kinds[cell.kind] = cell.colour;
  }
  size_t across = margin;
  for (const auto& [kind, colour] : kinds) {
    body += box(across, foot + 42, 12, 12, colour) + text(across + 16, foot + 52, "start", kind);
    across += 6 * kind.size() + 32;
  }
  return svg_of(map.title, std::max({end + 10, across, size_t{width}}), foot + 64, body);
}

}  // namespace fusesim
