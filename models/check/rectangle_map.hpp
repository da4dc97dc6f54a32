#pragma once

#include <map>
#include <vector>

#include "fusesim/base/range.hpp"

namespace fusesim::checking {

struct Rectangle {
  Range rows;
  Range columns;

  bool empty() const { return rows.empty() || columns.empty(); }
  Rectangle overlap(const Rectangle& other) const { return {rows.overlap(other.rows), columns.overlap(other.columns)}; }
  Rectangle shifted(int64_t down, int64_t right) const { return {rows.shifted(down), columns.shifted(right)}; }
};

/// A value for each element of a matrix, kept as bands of rows that are cut into cells only where they must be.
template <typename Value>
class RectangleMap {
 public:
  RectangleMap(const Rectangle& whole, Value value)
      : bands_{{whole.rows.end, {whole.rows.begin, {{whole.columns, std::move(value)}}}}} {}

  /// Calls `visit(box, value)` on the cells that tile `box`.
  template <typename Visit>
  void read(const Rectangle& box, const Visit& visit) const {
    for (auto at = bands_.upper_bound(box.rows.begin); at != bands_.end() && at->second.top < box.rows.end; ++at) {
      for (const Cell& cell : at->second.cells) {
        const Rectangle part = box.overlap({{at->second.top, at->first}, cell.columns});
        if (!part.empty()) visit(part, cell.value);
      }
    }
  }

  /// Like `read`, but `visit` may change the value. Nothing outside `box` changes.
  template <typename Visit>
  void change(const Rectangle& box, const Visit& visit) {
    if (box.empty()) return;
    cut_above(box.rows.begin);
    cut_above(box.rows.end);
    for (auto at = bands_.upper_bound(box.rows.begin); at != bands_.end() && at->second.top < box.rows.end; ++at) {
      std::vector<Cell>& cells = at->second.cells;
      for (size_t index = 0, count = cells.size(); index < count; ++index) {
        const Range whole = cells[index].columns;
        const Range part = whole.overlap(box.columns);
        if (part.empty()) continue;
        for (const Range rest : {Range{whole.begin, part.begin}, Range{part.end, whole.end}}) {
          if (!rest.empty()) cells.push_back({rest, cells[index].value});
        }
        cells[index].columns = part;
        visit(Rectangle{{at->second.top, at->first}, part}, cells[index].value);
      }
    }
  }

 private:
  struct Cell {
    Range columns;
    Value value;
  };

  struct Band {
    int64_t top = 0;
    std::vector<Cell> cells;
  };

  void cut_above(int64_t row) {
    const auto at = bands_.upper_bound(row);
    if (at == bands_.end() || at->second.top >= row) return;
    bands_.emplace_hint(at, row, at->second);
    at->second.top = row;
  }

  std::map<int64_t, Band> bands_;  ///< Keyed by the row after each band's last.
};

}  // namespace fusesim::checking
