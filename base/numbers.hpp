#pragma once

#include <functional>
#include <string>

#include "fusesim/base/csv.hpp"

namespace fusesim {

/// Reads a table's numbers as spreadsheets write them: with a decimal comma, or with their thousands grouped.
class Numbers {
 public:
  /// Infers the table's decimal mark from the first unambiguous cell in a column that may have decimals.
  Numbers(const CsvTable& table, const std::function<bool(const std::string& column)>& has_decimals);

  /// Returns '.' or ',', or 0 if the table does not show which.
  char decimal_mark() const { return decimal_mark_; }

  /// Removes the thousands separators from an integer cell. The table's decimal mark is not taken for one.
  static std::string count(std::string cell, char decimal_mark);

  /// Whether this is what R, pandas, a database or a spreadsheet writes for an empty cell.
  static bool is_missing(const std::string& cell);

  /// Returns NaN for the placeholders of a missing number, such as "", "N/A", "inf" and "#DIV/0!".
  double real(const std::string& cell) const;

 private:
  char decimal_mark_ = 0;
};

}  // namespace fusesim
