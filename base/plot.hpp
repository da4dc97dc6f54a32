#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace fusesim {

inline constexpr size_t grey = 7;  ///< The last of the colours.

/// An axis is logarithmic, with ticks at powers of `base`, unless it says otherwise.
struct Axis {
  std::string name;
  std::function<std::string(double)> label;
  double base = 10;
  std::vector<double> ticks;  ///< Given ticks also fix the range: points beyond it are drawn at its edge.
  bool is_linear = false;
};

struct Series {
  /// A band is the area that its points enclose. Bars join each pair of points.
  enum class Style : uint8_t { dots, crosses, line, dashes, band, bars };

  std::string name;  ///< The legend's entry; "" for none.
  Style style = Style::dots;
  size_t colour = 0;
  std::vector<std::pair<double, double>>
      points;  ///< One that an axis cannot show is drawn at its edge, and infinity past it.
  std::vector<std::string>
      labels{};  ///< A short text for each point, if any. One that would cover another is left out.
  bool labels_above = false;
};

struct Plot {
  /// A part of the x axis, which a strip above the plot shows in a series' colour.
  struct Region {
    double from = 0;
    double to = 0;
    size_t colour = 0;
  };

  std::string title;
  Axis x;
  Axis y;
  std::vector<Series> series;
  std::string note{};  ///< Stands under the title.
  std::string regions_name{};
  std::vector<Region> regions{};
};

/// An SVG element, for an HTML page or for `write_report`.
std::string to_svg(const Plot& plot);

}  // namespace fusesim
