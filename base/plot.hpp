#pragma once

#include <functional>
#include <string>
#include <vector>

namespace fusesim {

/// A logarithmic axis. Its ticks are powers of `base`, unless they are given.
struct Axis {
  std::string name;
  std::function<std::string(double)> label;
  double base = 10;
  std::vector<double> ticks;  ///< Given ticks also fix the range: points beyond it are drawn at its edge.
};

struct Series {
  /// A band is the area that its points enclose.
  enum class Style : uint8_t { dots, crosses, line, dashes, band };

  std::string name;  ///< The legend's entry; "" for none.
  Style style = Style::dots;
  size_t colour = 0;
  std::vector<std::pair<double, double>> points;  ///< Both coordinates must be positive.
  std::vector<std::string>
      labels{};  ///< A short text for each point, if any. One that would cover another is left out.
  bool labels_above = false;
};

struct Plot {
  std::string title;
  Axis x;
  Axis y;
  std::vector<Series> series;
};

/// A grid whose cells are coloured by their kind.
struct HeatMap {
  struct Cell {
    size_t column = 0;
    size_t row = 0;
    std::string kind;
    size_t colour = 0;
    std::string text;
  };

  std::string title;
  std::string x_name;
  std::string y_name;
  std::vector<std::string> columns;
  std::vector<std::string> rows;
  std::vector<Cell> cells;
};

/// An SVG element, for an HTML page.
std::string to_svg(const Plot& plot);
std::string to_svg(const HeatMap& map);

}  // namespace fusesim
