#include <filesystem>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/logs/readers.hpp"

// hccl_test prints size, time, bandwidth and a check between bars, and nothing of what ran. Only the time is read: the
// bandwidth is in GB/s in some versions and GiB/s in others.

namespace fusesim {
namespace {

/// What a command line says, as in "mpirun -n 16 bin/all_reduce_test -b 8K -e 64M -p 8".
struct Command {
  std::string program;
  std::optional<int> ranks;
  std::optional<int> ranks_per_node;
};

/// hccl_test's collectives with a count for each rank give all ranks the same count, so alltoallv is an all-to-all.
std::optional<Collective> collective_tested_by(const std::string& name) {
  return letters_of(name).find("alltoallv") != std::string::npos ? Collective::all_to_all : collective_named_in(name);
}

/// The count that the word at `at` gives to one of these options, as in "-n 16", "-n16" or "--ntasks=16".
std::optional<int> count_of_option(const LogLine& line, size_t at, std::initializer_list<std::string_view> options) {
  for (const std::string_view option : options) {
    if (!line.words[at].starts_with(option)) continue;
    std::string value = line.words[at].substr(option.size());
    if (value.empty() && at + 1 < line.words.size()) value = line.words[at + 1];
    const int64_t count = count_in(value.substr(value.starts_with('=') ? 1 : 0)).value_or(0);
    if (count > 0 && count <= most_ranks) return static_cast<int>(count);
  }
  return std::nullopt;
}

std::optional<Command> command_in(const LogLine& line) {
  Command command;
  for (size_t at = 0; at < line.words.size(); ++at) {
    const std::string name = line.words[at].substr(line.words[at].rfind('/') + 1);
    if (name.ends_with("_test") && (collective_tested_by(name) || name == "scatter_test")) command.program = name;
    // After the program, -n counts iterations.
    const auto count = command.program.empty() ? count_of_option(line, at, {"-n", "-np", "--np", "--ntasks"})
                                               : count_of_option(line, at, {"-p", "--npus"});
    if (count) (command.program.empty() ? command.ranks : command.ranks_per_node) = count;
  }
  return command.program.empty() ? std::nullopt : std::optional(command);
}

Measurement run_of(const Command& command, const LogHints& hints, MeasurementFile& file) {
  auto collective = collective_tested_by(command.program);
  if (!collective && !command.program.empty()) fail("fusesim has no collective like {}", printable(command.program));
  if (!collective) collective = collective_tested_by(std::filesystem::path(file.path).filename());
  if (!collective) collective = collective_named_by(file.path);
  if (!collective) collective = hints.collective;
  if (!collective) fail("neither the log nor its name says which collective ran; add --op, as in --op all-reduce");
  const std::optional<int> ranks = command.ranks ? command.ranks : hints.ranks;
  return collective_run(*collective, ranks ? *ranks : ranks_named_by(file, {}),
                        command.ranks_per_node ? command.ranks_per_node : hints.ranks_per_node, file);
}

Seconds unit_of(const std::string& header) {
  const size_t open = header.find('(');
  const size_t close = header.find(')');
  if (open >= close || close == std::string::npos) fail("the time column names no unit");
  return Seconds(parse_quantity(fmt::format("1{}", header.substr(open + 1, close - open - 1)), Quantity::time));
}

/// The size at the end of a cell. Any text may precede it, such as the file name that grep adds.
std::optional<int64_t> size_in(const std::string& cell) { return count_in(cell.substr(cell.find_last_of(" :") + 1)); }

/// Recognises a row without its header: the bandwidth must match the size and a time in microseconds.
bool is_hccl_row(const std::vector<std::string>& cells) {
  if (cells.size() != 4) return false;
  const double time = number_in(cells[1]).value_or(0);
  const double bandwidth = number_in(cells[2]).value_or(0);
  const double ratio = static_cast<double>(size_in(cells[0]).value_or(0)) / (1e3 * time * bandwidth);
  return (cells[3] == "success" || cells[3] == "null" || cells[3] == "failed") && ratio > 0.95 && ratio < 1.13;
}

class HcclReader {
 public:
  HcclReader(const LogHints& hints, MeasurementFile& file) : hints_(hints), file_(file) {}

  void read(const LogLine& line) {
    if (const auto found = command_in(line)) {
      command_ = *found;
      has_begun_ = false;
    }
    const std::vector<std::string> cells = line.has("|") ? split(line.text, "|") : std::vector<std::string>();
    if (cells.size() < 2) return;
    const std::string place = fmt::format("{}:{}", file_.path, line.number);
    if (cells[1].starts_with("avg_time") || cells[1].starts_with("aveg_time")) return begin_run(place, cells[1]);
    if (!has_begun_ && is_hccl_row(cells)) begin_run(place, "(us)");
    const auto bytes = size_in(cells[0]);
    if (!bytes || !run_ || !has_begun_) return;
    file_.formats.insert("hccl_test");
    file_.times_whole_jobs = true;
    if (line.has("fail")) return file_.set_aside("the benchmark found wrong numbers", place);
    if (cells.size() < 3) return file_.set_aside("the row is cut off", place);
    add_timing(file_, *run_, place, *bytes, number_in(cells[1]).value_or(-1) * unit_);
  }

 private:
  void begin_run(const std::string& place, const std::string& time_header) {
    has_begun_ = true;
    run_.reset();
    file_.read_section(place, [&] {
      unit_ = unit_of(time_header);
      run_ = run_of(command_, hints_, file_);
    });
  }

  const LogHints& hints_;
  MeasurementFile& file_;
  Command command_;
  bool has_begun_ = false;
  std::optional<Measurement> run_;  ///< None if the run is set aside.
  Seconds unit_{};
};

}  // namespace

void read_hccl_log(const LogLines& lines, const LogHints& hints, MeasurementFile& file) {
  HcclReader reader(hints, file);
  for (const LogLine& line : lines) reader.read(line);
}

}  // namespace fusesim
