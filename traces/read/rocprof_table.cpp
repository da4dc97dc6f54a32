#include <algorithm>

#include "fusesim/base/csv.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/traces/read/profile_folders.hpp"
#include "fusesim/traces/read/rocprof.hpp"

// Reads rocprofv3's kernel_trace.csv, with the tables of agents and of copies beside it.

namespace fusesim {
namespace {

class RocprofRow {
 public:
  RocprofRow(const CsvTable& table, const CsvRow& row) : table_(table), row_(row) {}

  /// A cell's text; "" if the table has no such column.
  std::string text(std::string_view column) const {
    const auto found = std::ranges::find(table_.columns, column);
    return found == table_.columns.end() ? "" : row_.cells[found - table_.columns.begin()];
  }

  /// The number in a cell such as "2" or "Agent 2"; 0 if the cell is empty.
  int64_t id(std::string_view column) const {
    const std::vector<std::string> words = split(text(column), " \u00a0");
    return words.empty() ? 0 : whole_number(column, words.back());
  }

  RocprofRecord record() const {
    const auto time = [&](std::string_view column) { return whole_number(column, text(column)); };
    return {.time = {time("start-timestamp"), time("end-timestamp")}, .stream = id("stream-id")};
  }

 private:
  /// Accepts only digits, since a spreadsheet rounds a timestamp to a useless 1.7E+14.
  static int64_t whole_number(std::string_view column, const std::string& digits) {
    constexpr size_t most_digits = 18;
    if (digits.empty() || digits.size() > most_digits || digits.find_first_not_of("0123456789") != std::string::npos)
      fail("{}: '{}' is no whole number; give the table as rocprofv3 wrote it", column, printable(digits));
    return std::stoll(digits);
  }

  const CsvTable& table_;
  const CsvRow& row_;
};

template <typename Read>
void for_each_rocprof_row(const std::string& path, std::string_view key_column, const Read& read) {
  if (path.empty()) return;
  constexpr size_t largest_table = size_t{1} << 30U;
  const CsvTable table = parse_csv(read_text_file(path, largest_table), path, key_column);
  for (const CsvRow& row : table.rows)
    at_place(fmt::format("{}:{}", path, row.line), [&] { read(RocprofRow(table, row)); });
}

std::map<int64_t, RocprofAgent> read_agents(const std::string& path) {
  std::map<int64_t, RocprofAgent> agents;
  int gpus = 0;
  for_each_rocprof_row(path, "agent-type", [&](const RocprofRow& row) {
    const bool is_gpu = lower_case(row.text("agent-type")) == "gpu";
    if (agents.try_emplace(row.id("logical-node-id"), RocprofAgent{is_gpu, gpus, row.text("product-name")}).second &&
        is_gpu)
      ++gpus;
  });
  return agents;
}

}  // namespace

bool is_rocprof_table(std::string_view start) {
  constexpr size_t enough = 4096;
  const std::string_view top = start.substr(0, enough);
  return has_csv_column(top, "kernel-name") && !has_csv_column(top, "counter-name") &&
         (has_csv_column(top, "start-timestamp") || has_csv_column(top, "agent-id"));
}

std::vector<TraceFile> read_rocprof_table(const std::string& path, Timeline& timeline,
                                          std::vector<std::string>& warnings) {
  // A table that rocpd exports may hold several processes, each with its guid.
  std::map<std::string, RocprofProcess> processes;
  for_each_rocprof_row(path, "start-timestamp", [&](const RocprofRow& row) {
    if (row.text("kernel-name").empty() ||
        (!row.text("kind").empty() && letters_of(row.text("kind")) != "kerneldispatch"))
      fail("this row is no dispatch of a named kernel; give the table as rocprofv3 wrote it");
    RocprofProcess& process = processes[row.text("guid")];
    // The table does not name the process, so a thread's id stands for it.
    if (process.id.empty()) process.id = fmt::format("{}{}", printable(row.text("guid")), row.id("thread-id"));
    RocprofRecord& kernel = process.kernels.emplace_back(row.record());
    kernel.name = timeline.names.add(row.text("kernel-name"));
    kernel.agent = row.id("agent-id");
    kernel.queue = row.id("queue-id");
  });
  for_each_rocprof_row(beside_kernel_table(path, "memory_copy_trace.csv"), "start-timestamp",
                       [&](const RocprofRow& row) {
                         RocprofRecord& copy = processes[row.text("guid")].copies.emplace_back(row.record());
                         copy.agent = row.id("source-agent-id");
                         copy.target = row.id("destination-agent-id");
                       });
  const std::map<int64_t, RocprofAgent> agents = read_agents(beside_kernel_table(path, "agent_info.csv"));
  std::vector<TraceFile> files;
  for (auto& [guid, process] : processes) {
    process.agents = agents;
    if (auto file = trace_of_rocprof(process, path, timeline, warnings)) files.push_back(std::move(*file));
  }
  return files;
}

}  // namespace fusesim
