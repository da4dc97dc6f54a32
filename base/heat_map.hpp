#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace fusesim {

/// A grid whose cells are coloured either by their value or by their kind.
struct HeatMap {
  struct Cell {
    size_t column = 0;
    size_t row = 0;
    std::vector<std::string> lines;
    std::optional<double> value;
    std::string kind;
    size_t colour = 0;  ///< The colour of the kind.
  };

  std::string title;
  std::string note;  ///< Stands under the title.
  std::string x_name;
  std::string y_name;
  std::vector<std::string> columns;
  std::vector<std::string> rows;
  std::vector<Cell> cells;
  std::string value_name;
  std::function<std::string(double)> value_label;
  bool lower_is_better = true;  ///< The best value gets the deepest colour.
};

/// An SVG element, for an HTML page or for `write_report`.
std::string to_svg(const HeatMap& map);

}  // namespace fusesim
