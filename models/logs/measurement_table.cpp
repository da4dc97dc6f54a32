#include "fusesim/models/logs/measurement_table.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "fusesim/base/csv.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/numbers.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

/// The columns `time_us` and `serial_us`, also as "Time (ms)" and the like.
struct TimeColumn {
  bool is_serial = false;
  Seconds unit{};
};

std::optional<TimeColumn> time_column(const std::string& name) {
  static const std::map<std::string, double> units{{"ns", 1e-9},      {"us", 1e-6}, {"\u00b5s", 1e-6},
                                                   {"\u03bcs", 1e-6}, {"ms", 1e-3}, {"s", 1}};
  const std::vector<std::string> words = split(name, "-()[]/");
  if (words.size() != 2 || (words[0] != "time" && words[0] != "serial") || !units.contains(words[1]))
    return std::nullopt;
  return TimeColumn{words[0] == "serial", Seconds(units.at(words[1]))};
}

bool is_remark(const std::string& column) {
  static const std::set<std::string> remarks{"",       "speedup", "bound",   "note",     "notes",
                                             "remark", "remarks", "comment", "comments", "date"};
  return column.ends_with("-us") || remarks.contains(column);
}

/// Whether a row is of work that fusesim has no op for, rather than a misspelling.
bool is_foreign(const std::string& op) {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all;
    for (const Op& each : all_ops()) all.push_back(each.name);
    return all;
  }();
  return !op.empty() && std::ranges::count(names, op) == 0 && nearest_names(op, names).empty();
}

class TableReader {
 public:
  TableReader(std::string_view text, const std::string& path)
      : table_(parse_csv(text, path, "op")),
        numbers_(table_, [](const std::string& column) { return column.ends_with("-us") || time_column(column); }) {
    if (table_.rows.empty()) fail("{}: the table has a header and no rows", path);
    for (const std::string& column : table_.columns) times_.push_back(time_column(column));
  }

  void require_one_time_column() const {
    const auto count = [&](bool is_serial) {
      return std::ranges::count_if(times_,
                                   [&](const auto& column) { return column && column->is_serial == is_serial; });
    };
    if (count(false) == 0)
      fail("no column is named time_us, or time_ms, time_ns or time_s; a time's unit is never guessed");
    if (count(false) > 1 || count(true) > 1) fail("two columns hold the same time in different units; keep one");
  }

  void read(MeasurementFile& file, bool needs_times) const {
    const size_t op = std::ranges::find(table_.columns, "op") - table_.columns.begin();
    for (const CsvRow& row : table_.rows) {
      const std::string place = fmt::format("{}:{}", file.path, row.line);
      if (needs_times && is_foreign(row.cells[op])) {
        file.set_aside("no model reads " + printable(row.cells[op].substr(0, 80)), place);
        continue;
      }
      Measurement measurement = at_place(place, [&] { return read_row(row); });
      measurement.place = place;
      if (const auto config = measurement.flags.find("config"); config != measurement.flags.end()) {
        const std::filesystem::path beside = std::filesystem::path(file.path).parent_path() / config->second;
        if (std::error_code ignored; std::filesystem::exists(beside, ignored)) config->second = beside;
      }
      needs_times ? file.add(std::move(measurement)) : file.rows.push_back(std::move(measurement));
    }
  }

 private:
  static const FlagInfo& flag_named(const std::string& column) {
    if (const auto found = std::ranges::find(query_flags(), column, &FlagInfo::name); found != query_flags().end())
      return *found;
    std::vector<std::string> known{"op", "time-us", "serial-us", "source", "note"};
    for (const FlagInfo& flag : query_flags()) known.push_back(flag.name);
    fail_unknown("column", column, known);
  }

  Measurement read_row(const CsvRow& row) const {
    Measurement measurement{.time = Seconds(std::nan(""))};
    for (size_t index = 0; index < row.cells.size(); ++index) {
      const std::string& column = table_.columns[index];
      const std::string& cell = row.cells[index];
      if (cell.empty()) continue;
      if (column == "op") {
        measurement.op = cell;
      } else if (column == "source") {
        measurement.source = printable(cell);
      } else if (const auto& time = times_[index]) {
        const Seconds value =
            time->unit * at_place(time->is_serial ? "serial_us" : "time_us", [&] { return numbers_.real(cell); });
        (time->is_serial ? measurement.serial.emplace() : measurement.time) = value;
      } else if (!is_remark(column)) {
        // In 2.125, the mark of a count groups thousands, and that of a factor does not.
        const std::string& kind = flag_named(column).value;
        measurement.flags[column] = kind == "NUMBER" || kind == "SHARE" ? cell : Numbers::count(cell);
      }
    }
    if (measurement.op.empty()) fail("op is empty; begin a line of remarks with '#'");
    return measurement;
  }

  CsvTable table_;
  Numbers numbers_;
  std::vector<std::optional<TimeColumn>> times_;
};

/// A table that fusesim wrote, in this release or another.
struct WrittenTable {
  std::vector<std::string> columns;  ///< As flags are named.
  std::vector<std::string> lines;
};

/// With a column for every flag, so that any row fits. Those that an older table lacks are added at its end.
WrittenTable table_so_far(const std::string& path) {
  std::vector<std::string> all{"op"};
  for (const FlagInfo& flag : query_flags()) all.push_back(flag.name);
  all.insert(all.end(), {"time-us", "serial-us"});
  std::error_code ignored;
  WrittenTable table{all, std::filesystem::is_regular_file(path, ignored)
                              ? split(read_text_file(path, largest_measurement_file), "\n")
                              : std::vector<std::string>{}};
  if (table.lines.empty()) return table;
  table.columns = split(canonical_name(table.lines.front()), ",");
  const auto is_known = [&](const std::string& column) { return std::ranges::count(all, column) > 0; };
  if (!table.lines.front().starts_with("op,m,n,k,") || !std::ranges::all_of(table.columns, is_known))
    fail("{}: its columns are not those that fusesim writes; name a new file", path);
  table.lines.erase(table.lines.begin());
  const size_t before = table.columns.size();
  for (const std::string& column : all) {
    if (std::ranges::count(table.columns, column) == 0) table.columns.push_back(column);
  }
  for (std::string& line : table.lines) line.append(table.columns.size() - before, ',');
  return table;
}

}  // namespace

void read_measurement_table(std::string_view text, MeasurementFile& file) {
  const TableReader reader(text, file.path);
  at_place(file.path, [&] { reader.require_one_time_column(); });
  reader.read(file, true);
  file.formats.insert("measurement table");
}

std::vector<Measurement> read_queries(const std::string& path) {
  MeasurementFile file{path};
  TableReader(read_text_file(path, largest_measurement_file), path).read(file, false);
  return file.rows;
}

void require_appendable(const std::string& path) { table_so_far(path); }

void append_measurements(const std::string& path, const std::vector<Measurement>& rows) {
  WrittenTable table = table_so_far(path);
  for (const Measurement& row : rows) {
    Flags cells = row.flags;
    cells["op"] = row.op;
    cells["time-us"] = fmt::format("{:.3f}", in_microseconds(row.time));
    if (row.serial) cells["serial-us"] = fmt::format("{:.3f}", in_microseconds(*row.serial));
    std::vector<std::string> line(table.columns.size());
    std::ranges::transform(table.columns, line.begin(),
                           [&](const std::string& column) { return csv_cell(cells[column]); });
    table.lines.push_back(join(line, ","));
  }
  std::string text = join(table.columns, ",");
  std::ranges::replace(text, '-', '_');
  for (const std::string& line : table.lines) text.append("\n").append(line);
  text += '\n';
  write_file(path, text);
}

}  // namespace fusesim
