#include "fusesim/base/csv.hpp"

#include <algorithm>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

/// More cells than a spreadsheet has. The last cell takes the rest of a longer line, which is then refused as too wide.
constexpr size_t most_cells_a_line = 20'000;

/// The most blanks before a cell's opening quote. Looking further back at each quote would take quadratic time.
constexpr size_t most_blanks = 100;

/// Takes records off the front of a text.
struct Reader {
  std::string_view rest;
  char separator = ',';
  int line = 1;
  bool quote_left_open = false;

  std::string_view rest_of_line() const { return rest.substr(0, rest.find('\n')); }

  void skip_line() {
    rest.remove_prefix(std::min(rest_of_line().size() + 1, rest.size()));
    ++line;
  }

  std::vector<std::string> record() {
    std::vector<std::string> cells(1);
    size_t at = 0;
    for (; at < rest.size() && (quote_left_open || rest[at] != '\n'); ++at) {
      const char letter = rest[at];
      if (letter == '\n') ++line;
      if (quote_left_open && rest.substr(at, 2) == "\"\"") {
        cells.back() += rest[at++];
      } else if (letter == '"' &&
                 (quote_left_open || (cells.back().size() < most_blanks && trim(cells.back()).empty()))) {
        quote_left_open = !quote_left_open;
      } else if (letter == separator && !quote_left_open && cells.size() < most_cells_a_line) {
        cells.emplace_back();
      } else {
        cells.back() += letter;
      }
    }
    rest.remove_prefix(at);
    skip_line();
    for (std::string& cell : cells) cell = std::string(trim(cell));
    return cells;
  }
};

std::vector<std::string> as_names(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = canonical_name(cell);
  return cells;
}

constexpr int most_title_lines = 100;

/// Returns the header's column names, or an empty list if there is no header.
std::vector<std::string> find_header(Reader& reader, std::string_view key_column) {
  for (; !reader.rest.empty() && reader.line <= most_title_lines; reader.skip_line()) {
    if (trim(reader.rest_of_line()).starts_with('#')) continue;
    for (const char separator : {',', ';', '\t', '|'}) {
      auto columns = as_names(Reader{reader.rest_of_line(), separator}.record());
      if (columns.size() < 2 || std::ranges::count(columns, key_column) == 0) continue;
      reader.separator = separator;
      reader.skip_line();
      return columns;
    }
  }
  return {};
}

}  // namespace

std::string csv_cell(std::string_view text) {
  std::string cell = !text.empty() && std::string_view("=+-@").find(text[0]) != std::string_view::npos ? " " : "";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell.find_first_of(",\"\n") == std::string::npos ? cell : '"' + cell + '"';
}

bool has_csv_column(std::string_view text, std::string_view key_column) {
  Reader reader{text};
  return !find_header(reader, key_column).empty();
}

CsvTable parse_csv(std::string_view text, std::string_view name, std::string_view key_column) {
  constexpr size_t most_columns = 256;
  constexpr size_t most_rows = 500'000;
  constexpr size_t most_cells = 8'000'000;
  Reader reader{text};
  CsvTable table{.columns = find_header(reader, key_column)};
  if (table.columns.empty())
    fail("{}: no header line with a column named '{}' in the first {} lines", name, key_column, most_title_lines);
  table.separator = reader.separator;
  while (table.columns.back().empty()) table.columns.pop_back();
  const size_t width = table.columns.size();
  if (width > most_columns) fail("{}:{}: {} columns; the limit is {}", name, reader.line - 1, width, most_columns);
  for (const std::string& column : table.columns) {
    if (!column.empty() && std::ranges::count(table.columns, column) > 1) {
      fail("{}:{}: the column '{}' appears twice", name, reader.line - 1, printable(column));
    }
  }

  while (!reader.rest.empty()) {
    if (trim(reader.rest_of_line()).starts_with('#')) {
      reader.skip_line();
      continue;
    }
    CsvRow row{.line = reader.line};
    row.cells = reader.record();
    if (reader.quote_left_open) fail("{}:{}: a quote is opened and never closed", name, row.line);
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    if (row.cells.empty() || as_names(row.cells) == table.columns) continue;
    if (row.cells.size() > width) {
      fail("{}:{}: {} cells, but the header has {}; quote a cell that holds '{}'", name, row.line, row.cells.size(),
           width, table.separator);
    }
    if (table.rows.size() >= std::min(most_rows, most_cells / width))
      fail("{}:{}: the limit is {} rows and {} cells; cut the table into several", name, row.line, most_rows,
           most_cells);
    row.cells.resize(width);
    row.cells.shrink_to_fit();
    table.rows.push_back(std::move(row));
  }
  return table;
}

}  // namespace fusesim
