#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fusesim {

struct CsvRow {
  int line = 0;
  std::vector<std::string> cells;  ///< One trimmed cell for each column.
};

struct CsvTable {
  std::vector<std::string> columns;  ///< The names, as canonical_name gives them; "" for an unnamed column.
  std::vector<CsvRow> rows;
  char separator = ',';
};

/// Reads a table whose header is the first line with a cell named `key_column`. Cells are separated by commas,
/// semicolons, tabs or bars. Titles above the header, empty rows, '#' comments and repeated headers are passed over.
/// Errors begin with `name` and the line.
CsvTable parse_csv(std::string_view text, std::string_view name, std::string_view key_column);

/// Whether parse_csv would find a header in `text`.
bool has_csv_column(std::string_view text, std::string_view key_column);

/// Escapes text for a CSV cell: adds quotes where needed, and a leading space where a spreadsheet would see a formula.
std::string csv_cell(std::string_view text);

}  // namespace fusesim
