#include <algorithm>
#include <filesystem>

#include "fusesim/base/command_files.hpp"
#include "fusesim/base/csv.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/writing.hpp"
#include "fusesim/calibration/logs/measurement_table.hpp"

// Adds rows to a measurement table that fusesim wrote, in this release or another.

namespace fusesim {
namespace {

struct WrittenTable {
  std::vector<std::string> columns;  ///< The column names, spelled like flags.
  std::vector<std::string> lines;
};

/// The existing table, with a column for every flag so that any row fits. Columns that an older table lacks are added
/// at its end.
WrittenTable table_so_far(const std::string& path, const std::string& text) {
  // The first columns mark a table as written by fusesim.
  std::vector<std::string> all{"op", "m", "n", "k"};
  for (const FlagInfo& flag : query_flags()) {
    if (std::ranges::count(all, flag.name) == 0) all.push_back(flag.name);
  }
  all.insert(all.end(), {"time-us", "serial-us"});
  WrittenTable table{all, split(text, "\n")};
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

void require_appendable(const std::string& path) {
  if (std::error_code ignored; is_stream(path) || !std::filesystem::exists(path, ignored)) return;
  // Another run may replace the table meanwhile, and a later one reuse its inode, so this read must not be noted.
  const CommandFiles unnoted;
  table_so_far(path, read_text_file(path, largest_measurement_file));
}

void append_measurements(const std::string& path, const std::vector<Measurement>& rows) {
  update_file(path, [&](const std::string& old) {
    WrittenTable table = table_so_far(path, old);
    for (const Measurement& row : rows) {
      Flags cells = row.flags;
      cells["op"] = row.op;
      cells["time-us"] = fmt::format("{:.3f}", in_microseconds(row.time));
      if (row.serial) cells["serial-us"] = fmt::format("{:.3f}", in_microseconds(*row.serial));
      std::vector<std::string> line(table.columns.size());
      std::ranges::transform(table.columns, line.begin(),
                             [&](const std::string& column) { return csv_cell(without_folders(cells[column])); });
      table.lines.push_back(join(line, ","));
    }
    std::string text = join(table.columns, ",");
    std::ranges::replace(text, '-', '_');
    for (const std::string& line : table.lines) text.append("\n").append(line);
    return text + '\n';
  });
}

}  // namespace fusesim
