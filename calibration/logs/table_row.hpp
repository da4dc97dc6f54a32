#pragma once

#include "fusesim/base/csv.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/numbers.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim {

/// A row of another tool's table, read by the names of its columns.
class TableRow {
 public:
  TableRow(const CsvTable& table, const CsvRow& row) : table_(table), row_(row) {}

  /// The cell in lower case; "" if the table has no such column.
  std::string text(std::string_view column) const {
    const auto found = std::ranges::find(table_.columns, column);
    return found == table_.columns.end() ? "" : lower_case(row_.cells[found - table_.columns.begin()]);
  }

  int64_t count(std::string_view column) const {
    return at_place(column, [&] {
      return parse_integer(Numbers::count(text(column), table_.separator == ',' ? '.' : '\0'), 0, int64_t{1} << 46);
    });
  }

 private:
  const CsvTable& table_;
  const CsvRow& row_;
};

}  // namespace fusesim
