#include "fusesim/models/routing/routing_table.hpp"

#include <charconv>
#include <numeric>
#include <set>

#include "fusesim/base/error.hpp"
#include "fusesim/base/numbers.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim {
namespace {

using Cells = std::vector<std::string>;

struct TableLine {
  int number = 0;
  Cells cells;
};

bool has_digit(const std::string& cell) { return cell.find_first_of("0123456789") != std::string::npos; }

/// A natural sort key, so that "e2" comes before "e10".
std::vector<double> numbers_in(const std::string& name) {
  std::vector<double> numbers(1);
  for (const char letter : name) {
    if (letter >= '0' && letter <= '9') {
      numbers.back() = 10 * numbers.back() + (letter - '0');
    } else {
      numbers.push_back(0);
    }
  }
  return numbers;
}

bool is_among(const std::string& cell, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, canonical_name(cell)) > 0;
}

/// Whether a cell is text, and neither a number nor a marker for a missing value.
bool is_label(const std::string& cell) {
  double number = 0;
  const bool is_number =
      std::from_chars(cell.data(), cell.data() + cell.size(), number).ptr == cell.data() + cell.size();
  return !is_number && !cell.starts_with('#') && !is_among(cell, {"na", "n/a", "null", "none"}) &&
         std::ranges::any_of(cell, [](char letter) { return std::isalpha(static_cast<unsigned char>(letter)) != 0; });
}

/// Whether a cell names a summary, such as "Total", "row_sum" or pandas' "All".
bool names_a_summary(const std::string& cell) {
  return std::ranges::any_of(split(cell, " _-:()"), [](const std::string& word) {
    return is_among(word, {"total", "totals", "sum", "all", "mean", "avg", "average", "median", "min", "max", "std"});
  });
}

/// Whether this is the name that pandas gives an index that was saved and read back.
bool is_unnamed(const std::string& name) { return name.empty() || lower_case(name).starts_with("unnamed"); }

bool names_the_rank(const std::string& name) {
  return is_among(name, {"rank", "ep-rank", "src", "src-rank", "source", "source-rank", "from", "gpu", "device"});
}

/// Whether a line is a title, or names the columns. One odd cell in a row of counts does not make a header.
bool is_header(const Cells& cells) {
  if (cells.size() == 1) return is_label(cells.front());
  Cells numbers;
  std::ranges::copy_if(cells, std::back_inserter(numbers),
                       [](const auto& cell) { return !cell.empty() && !is_label(cell); });
  if (numbers.empty()) return true;
  // pandas numbers the experts' columns, and others have names without a number.
  const bool are_names = std::ranges::all_of(
      cells, [](const std::string& cell) { return !is_label(cell) || !has_digit(cell) || is_unnamed(cell); });
  const size_t first = numbers.front() == "1" && numbers.size() > 2 ? 1 : 0;
  for (size_t index = 0; index < numbers.size(); ++index) {
    if (numbers[index] != std::to_string(first + index)) return 2 * numbers.size() < cells.size() - 1 && are_names;
  }
  return numbers.size() < cells.size() && are_names;
}

/// Splits a line and keeps empty cells, which `split` would drop.
std::vector<std::string> cells_of(std::string_view line, char separator) {
  if (separator == ' ') return split(line, " ");
  std::vector<std::string> cells(1);
  bool is_quoted = false;
  for (const char letter : line) {
    if (letter == '"') {
      is_quoted = !is_quoted;
    } else if (letter == separator && !is_quoted) {
      cells.emplace_back();
    } else {
      cells.back() += letter;
    }
  }
  for (std::string& cell : cells) cell = std::string(trim(cell));
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

char separator_of(const std::string& text) {
  constexpr size_t longest_row = size_t{1} << 20U;
  const std::vector<std::string> lines = split(text, "\n");
  if (std::ranges::any_of(lines, [](const std::string& line) { return line.size() > longest_row; }))
    fail("it has a line of more than 1 MiB");
  const auto widest = std::ranges::max(std::string_view(" ,;\t|"), {}, [&](char each) {
    return std::ranges::count_if(lines, [&](const std::string& line) { return line.find(each) != std::string::npos; }) *
               4 +
           (each == ' '   ? -3 * std::ssize(lines)
            : each == ',' ? 0
                          : 1);
  });
  return text.find(widest) == std::string::npos ? ' ' : widest;
}

class RoutingTable {
 public:
  explicit RoutingTable(const std::string& text) {
    constexpr int most_lines = 100'000;
    if (std::ranges::count(text, '\n') > most_lines)
      fail("it has more than {} lines, and a rank takes one", most_lines);
    const char separator = separator_of(text);
    int number = 0;
    for (size_t at = 0; at < text.size(); at = std::min(text.find('\n', at), text.size()) + 1)
      add({++number, cells_of(std::string_view(text).substr(at, text.find('\n', at) - at), separator)});
    // A word that begins every row names the op or the host, not a total.
    const auto is_a_summary = [](const TableLine& line) {
      const auto first = std::ranges::find_if_not(line.cells, &std::string::empty);
      return first != line.cells.end() && !has_digit(*first) && names_a_summary(*first);
    };
    if (!std::ranges::all_of(lines, is_a_summary)) std::erase_if(lines, is_a_summary);
    size_t width = 0;
    for (const TableLine& line : lines) width = std::max(width, line.cells.size());
    // R and pandas may leave out the index's name.
    if (!header_.empty() && header_.size() + 1 == width && has_index()) header_.insert(header_.begin(), "");
    if (header_.size() < width) header_.clear();
    header_.empty() ? keep_columns_of_numbers(width) : keep_named_experts();
  }

  bool has_header() const { return !header_.empty(); }

  std::vector<TableLine> lines;  ///< One line per rank, with one cell per expert.

 private:
  void add(TableLine line) {
    const Cells& cells = line.cells;
    if (cells.empty() || cells == header_) return;
    if (cells.front().starts_with('#') && !cells.front().ends_with('!') && cells.front() != "#N/A") return;
    if (lines.empty() && is_header(cells)) {
      if (cells.size() > 1) header_ = cells;
    } else {
      lines.push_back(std::move(line));
    }
  }

  static const std::string& cell_of(const TableLine& line, size_t column) {
    static const std::string missing;
    return column < line.cells.size() ? line.cells[column] : missing;
  }

  bool holds_labels(size_t column) const {
    return std::ranges::all_of(lines, [&](const TableLine& line) { return is_label(cell_of(line, column)); });
  }

  bool has_index() const {
    const size_t first = lines.front().cells.front() == "1" ? 1 : 0;
    return holds_labels(0) || std::ranges::all_of(lines, [&](const TableLine& line) {
             return line.cells.front() == std::to_string(first + (&line - lines.data()));
           });
  }

  void keep(const std::vector<size_t>& columns, bool pads) {
    for (TableLine& line : lines) {
      Cells kept;
      for (const size_t column : columns) {
        if (pads || column < line.cells.size()) kept.push_back(cell_of(line, column));
      }
      line.cells = std::move(kept);
    }
  }

  void keep_columns_of_numbers(size_t width) {
    std::vector<size_t> columns(width);
    std::iota(columns.begin(), columns.end(), 0);
    std::erase_if(columns, [&](size_t column) { return holds_labels(column); });
    keep(columns, /*pads=*/false);
  }

  /// Other columns may show that the rows are not the ranks in their order.
  void heed(size_t column) {
    const std::string& name = header_[column];
    if (is_among(name, {"expert", "expert-id"}))
      fail("its column '{}' gives experts rows; write a row for each rank, with a column for each expert",
           printable(name));
    std::set<std::string> values;
    for (const TableLine& line : lines) values.insert(cell_of(line, column));
    if (is_among(name, {"step", "layer", "iteration"}) && values.size() > 1)
      fail("its column '{}' has several values; keep the rows of one, or write a logical_count", printable(name));
    const bool has_numbers = std::ranges::all_of(values, [](const std::string& value) {
      return !value.empty() && value.find_first_not_of("0123456789") == std::string::npos;
    });
    if (!names_the_rank(name) || !has_numbers || values.size() < lines.size()) return;
    std::ranges::stable_sort(lines, {}, [&](const TableLine& line) { return numbers_in(line.cells[column]); });
  }

  /// Experts' column names differ only by a number. If no name has a number, every column that is not recognised as
  /// something else is an expert.
  void keep_named_experts() {
    std::map<std::string, std::vector<size_t>> numbered;
    std::vector<size_t> columns;
    for (size_t column = 0; column < header_.size(); ++column) {
      std::string name = header_[column];
      heed(column);
      const bool is_other = is_unnamed(name) || names_the_rank(name) || names_a_summary(name) || holds_labels(column) ||
                            is_among(name, {"index", "id", "row", "node", "host", "step", "layer", "tokens", "count",
                                            "counts", "rows"}) ||
                            (column == 0 && !has_digit(name) && lines.size() > 1 && has_index());
      if (is_other) continue;
      columns.push_back(column);
      if (std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; }) > 0)
        numbered[lower_case(name)].push_back(column);
    }
    const auto most = std::ranges::max_element(numbered, {}, [](const auto& each) { return each.second.size(); });
    if (most != numbered.end() && most->second.size() > 1) {
      for (const auto& [name, family] : numbered) {
        if (family.size() == most->second.size() && name != most->first)
          fail("its columns '{}' and '{}' could both be the experts' counts; keep one kind",
               printable(header_[most->second.front()]), printable(header_[family.front()]));
      }
      columns = most->second;
      std::ranges::stable_sort(columns, {}, [&](size_t column) { return numbers_in(header_[column]); });
    }
    keep(columns, /*pads=*/true);
  }

  Cells header_;
};

/// Unlabelled rows and columns that may surround the counts.
enum Margin : uint8_t { numbered_header = 1, index_column = 2, total_column = 4, total_row = 8 };

CountMatrix without(CountMatrix matrix, unsigned margins) {
  if ((margins & numbered_header) != 0) matrix.erase(matrix.begin());
  if ((margins & total_row) != 0) matrix.pop_back();
  for (std::vector<int64_t>& row : matrix) {
    if ((margins & index_column) != 0) row.erase(row.begin());
    if ((margins & total_column) != 0) row.pop_back();
  }
  return matrix;
}

bool counts_up(const std::vector<int64_t>& numbers, int64_t first) {
  return numbers.size() > 1 && std::ranges::all_of(numbers, [&](int64_t number) { return number == first++; });
}

bool ends_with_its_sum(const std::vector<int64_t>& numbers) {
  return numbers.size() > 2 && std::accumulate(numbers.begin(), numbers.end(), int64_t{0}) == 2 * numbers.back();
}

CountMatrix transposed(const CountMatrix& matrix) {
  CountMatrix columns(matrix.front().size());
  for (const std::vector<int64_t>& row : matrix) {
    for (size_t column = 0; column < row.size(); ++column) columns[column].push_back(row[column]);
  }
  return columns;
}

unsigned possible_margins(const CountMatrix& matrix, bool has_header) {
  const auto are_sums = [](const CountMatrix& lines) {
    return lines.size() > 1 && std::ranges::all_of(lines, ends_with_its_sum) &&
           std::ranges::any_of(lines, [](const auto& line) { return line.back() > 0; });
  };
  unsigned margins = !has_header && matrix.size() > 1 && counts_up(matrix.front(), 0) ? numbered_header : 0;
  const CountMatrix columns = transposed(without(matrix, margins));
  const bool has_index = counts_up(columns.front(), 0) || (columns.front().size() > 2 && counts_up(columns.front(), 1));
  if (!has_header && columns.size() > 1 && has_index) margins |= index_column;
  if (!has_header && are_sums(without(matrix, margins))) margins |= total_column;
  if (are_sums(transposed(without(matrix, margins)))) margins |= total_row;
  return margins;
}

/// A row or column that looks like a margin is dropped if the ranks divide the experts only without it.
CountMatrix without_margins(const CountMatrix& matrix, bool has_header) {
  const unsigned possible = possible_margins(matrix, has_header);
  if (possible == 0) return matrix;
  std::vector<CountMatrix> readings;
  for (unsigned margins = 0; margins <= possible; ++margins) {
    if ((margins & ~possible) != 0) continue;
    CountMatrix counts = without(matrix, margins);
    if (counts.front().size() % counts.size() == 0) readings.push_back(std::move(counts));
  }
  if (readings.size() == 1) return readings.front();
  fail("{} or counts; name the columns and the totals, or save the counts as JSON",
       (possible & numbered_header) != 0 ? "its first row, 0, 1 and so on, may be a header"
       : (possible & index_column) != 0  ? "its first column may be an index"
       : (possible & total_column) != 0  ? "its last column may be totals"
                                         : "its last row may be totals");
}

}  // namespace

void require_matrix(const CountMatrix& matrix) {
  if (matrix.empty() || matrix.front().empty())
    fail("it holds no counts; write a row for each rank, with a column for each expert");
  int64_t total = 0;
  for (size_t row = 0; row < matrix.size(); ++row) {
    if (matrix[row].size() != matrix.front().size())
      fail("rank {} has {} counts, and rank 0 has {}", row, matrix[row].size(), matrix.front().size());
    for (const int64_t count : matrix[row]) total += count;
    if (total > most_sent_rows)
      fail("it counts more than {} rows; count in larger rows, with a larger --hidden", most_sent_rows);
  }
}

CountMatrix parse_routing_table(const std::string& text, const std::string& path) {
  const RoutingTable table = at_place(path, [&] { return RoutingTable(text); });
  const char decimal_mark = separator_of(text) == ',' ? '.' : '\0';
  CountMatrix matrix;
  for (const TableLine& line : table.lines) {
    std::vector<int64_t>& row = matrix.emplace_back();
    at_place(fmt::format("{}:{}", path, line.number), [&] {
      for (const std::string& cell : line.cells)
        row.push_back(parse_integer(Numbers::count(cell, decimal_mark), 0, most_sent_rows));
    });
  }
  return at_place(path, [&] {
    require_matrix(matrix);
    return without_margins(matrix, table.has_header());
  });
}

}  // namespace fusesim
