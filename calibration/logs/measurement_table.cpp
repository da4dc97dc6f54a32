#include "fusesim/calibration/logs/measurement_table.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <regex>
#include <set>

#include "fusesim/base/csv.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/numbers.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/logs/log_text.hpp"

namespace fusesim {
namespace {

/// The columns `time_us`, `serial_us`, `tpot_us` and `ttft_us`, also as "Time (ms)" and the like.
struct TimeColumn {
  enum class Kind : uint8_t { time, serial, per_token, first_token };
  Kind kind = Kind::time;
  Seconds unit{};
};

std::optional<TimeColumn> time_column(const std::string& name) {
  using enum TimeColumn::Kind;
  static const std::map<std::string, TimeColumn::Kind> kinds{
      {"time", time}, {"tpot", per_token}, {"serial", serial}, {"ttft", first_token}};
  static const std::map<std::string, double> units{{"ns", 1e-9},      {"us", 1e-6}, {"\u00b5s", 1e-6},
                                                   {"\u03bcs", 1e-6}, {"ms", 1e-3}, {"s", 1}};
  const std::vector<std::string> words = split(name, "-()[]/");
  if (words.size() != 2 || !kinds.contains(words[0]) || !units.contains(words[1])) return std::nullopt;
  return TimeColumn{kinds.at(words[0]), Seconds(units.at(words[1]))};
}

bool is_remark(const std::string& column) {
  static const std::set<std::string> remarks{"",       "speedup", "bound",   "note",     "notes",
                                             "remark", "remarks", "comment", "comments", "date"};
  return column.ends_with("-us") || remarks.contains(column);
}

/// "AllReduce", "ncclAllReduce" and "all_reduce_perf" are all-reduce. Any other name stays as it is.
std::string op_named(const std::string& cell) {
  std::string letters = letters_of(cell);
  if (letters.starts_with("nccl") || letters.starts_with("rccl") || letters.starts_with("hccl")) letters.erase(0, 4);
  if (letters.ends_with("perf")) letters.resize(letters.size() - 4);
  const auto found = std::ranges::find(all_ops(), letters, [](const Op& op) { return letters_of(op.name); });
  return found == all_ops().end() ? cell : found->name;
}

/// Whether a row names work that fusesim has no op for, rather than a misspelled op.
bool is_foreign(const std::string& op) {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all;
    for (const Op& each : all_ops()) all.push_back(each.name);
    return all;
  }();
  // There are many kinds of attention besides those that fusesim has.
  return !op.empty() && std::ranges::count(names, op) == 0 &&
         std::ranges::all_of(nearest_names(op, names),
                             [](const std::string& name) { return name.ends_with("-attention"); });
}

const FlagInfo* flag_named(const std::string& column) {
  const auto found =
      std::ranges::find(query_flags(), letters_of(column), [](const FlagInfo& flag) { return letters_of(flag.name); });
  return found == query_flags().end() ? nullptr : &*found;
}

bool has_any(const std::string& letters, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return letters.find(part) != std::string::npos; });
}

bool is_a_count(const std::string& cell) {
  const std::optional<double> number = number_in(cell);
  return number && *number == std::floor(*number);
}

bool names_a_dtype(const std::string& cell) {
  try {
    parse_dtype(cell);
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool counts_nodes(const std::string& column) {
  const std::string letters = letters_of(column);
  return has_any(letters, {"nodes", "hosts", "nodecount"}) && !has_any(letters, {"per"});
}

/// Whether a cell names a device model: "V100" under "gpu_name" does, and "cuda:0" under "device" does not.
bool names_a_device(const std::string& column, const std::string& cell) {
  static const std::regex model("[A-Za-z][0-9]{2}");
  constexpr size_t longest_name = 100;
  return has_any(letters_of(column), {"gpu", "device", "hardware", "accelerator"}) && cell.size() < longest_name &&
         !has_any(lower_case(cell), {"cuda", "gpu-", "gpu0", "gpu1", "node", "host"}) && std::regex_search(cell, model);
}

/// Whether a column of another name may well be meant for `flag`.
bool resembles(const std::string& column, const std::string& cell, const std::string& flag, const Op& op) {
  const std::string letters = letters_of(column);
  const bool communicates = !op.is_on_one_device && op.usual_ranks != 1;
  if (flag == "ranks") {
    const bool is_short = letters == "np" || letters == "tp" || letters == "ep" || letters == "dp";
    return communicates && is_a_count(cell) &&
           (is_short || has_any(letters, {"gpu", "npu", "rank", "proc", "world", "device", "group", "commsize",
                                          "parallel", "tpsize", "epsize", "nodes", "hosts"}));
  }
  if (flag == "ranks-per-node")
    return communicates && (letters == "ppn" || has_any(letters, {"pernode", "perhost", "localworld"}));
  // A collective's size is in bytes, so its dtype adds nothing.
  if (flag == "dtype")
    return op.sizes.front() != "bytes" && has_any(letters, {"type", "precision"}) && names_a_dtype(cell);
  if (flag == "algorithm" && letters == "algo") return true;
  // Short names all resemble each other, so only longer ones are compared.
  return flag.size() > 4 && letters.size() > 3 && letters.front() == flag.front() &&
         letters.size() + 2 >= letters_of(flag).size() && !nearest_names(column, std::array{flag}).empty();
}

/// People label a kernel's rows with the model's flags that led to its shape.
bool only_labels(const std::string& flag, const std::string& op) {
  const auto known = std::ranges::find(all_ops(), op, &Op::name);
  return std::ranges::count(std::array<std::string_view, 6>{"batch", "seq", "tokens", "config", "layer", "phase"},
                            flag) > 0 &&
         known != all_ops().end() && std::ranges::count(flags_of(*known), flag) == 0;
}

/// Whether the op lacks the flag, and only models, deployments or special kinds of attention have it. People use such
/// words, as `rounds` or `input`, for columns of their own.
bool is_of_other_ops(const std::string& flag, const std::string& op) {
  static const auto ops_by_flag = [] {
    std::map<std::string, std::set<std::string>> all;
    for (const Op& each : all_ops()) {
      for (const std::string& name : flags_of(each)) all[name].insert(each.name);
    }
    return all;
  }();
  // A degree of parallelism may be meant to change the row.
  if (std::ranges::count(std::array<std::string_view, 5>{"dp", "ep", "pp", "cp", "expert-tp"}, flag) > 0) return false;
  const std::set<std::string>& ops = ops_by_flag.at(flag);
  const auto is_special = [](const std::string& name) {
    return name == "model" || name == "serve" || name.ends_with("-attention");
  };
  return !ops.contains(op) && op != "serve" &&
         (flag == "latent" || flag == "weight-dtype" || std::ranges::all_of(ops, is_special));
}

/// `validate --own` brings users' schedules, and only a row that may name one has knobs. Elsewhere people use both
/// words for columns of their own.
void drop_own_without_meaning(Measurement& row) {
  row.flags.erase("own");
  if (!row.flags.contains("knob")) return;
  const auto op = std::ranges::find(all_ops(), row.op, &Op::name);
  const bool names_own =
      op != all_ops().end() && row.flags.contains("schedule") &&
      std::ranges::count(op->schedules, canonical_name(row.flags.at("schedule")), &ScheduleKind::name) == 0;
  if (!names_own && !row.flags.contains("fusions")) row.flags.erase("knob");
}

class TableReader {
 public:
  TableReader(std::string_view text, const std::string& path)
      : table_(parse_csv(text, path, "op")),
        numbers_(table_, [](const std::string& column) { return column.ends_with("-us") || time_column(column); }) {
    if (table_.rows.empty()) fail("{}: the table has a header and no rows", path);
    for (const std::string& column : table_.columns) {
      times_.push_back(time_column(column));
      flags_.push_back(flag_named(column));
    }
  }

  void require_one_time_column() const {
    using enum TimeColumn::Kind;
    const auto count = [&](TimeColumn::Kind kind) {
      return std::ranges::count_if(times_, [&](const auto& column) { return column && column->kind == kind; });
    };
    if (count(time) + count(per_token) == 0)
      fail("no column is named time_us, or time_ms, time_ns or time_s; a time's unit is never guessed");
    if (count(time) > 1 || count(serial) > 1 || count(per_token) > 1 || count(first_token) > 1)
      fail("two columns hold the same time in different units; keep one");
  }

  /// Whether the table is the output of a sweep. Any one sign of that is enough, since people drop columns.
  bool holds_predictions() const {
    const auto has = [&](const char* column) { return std::ranges::count(table_.columns, column) > 0; };
    const auto names_evidence = [](const std::string& cell) {
      const std::string word = cell.substr(0, cell.find(';'));
      return word == "validated" || word == "extrapolated" || word == "unvalidated";
    };
    const auto rows_with_evidence = std::ranges::count_if(
        table_.rows, [&](const CsvRow& row) { return std::ranges::any_of(row.cells, names_evidence); });
    return 2 * rows_with_evidence > std::ssize(table_.rows) ||
           (has("exposed-comm-us") && (has("low-us") || has("bound"))) ||
           (has("low-us") && has("high-us") && has("schedule"));
  }

  void read(MeasurementFile& file, bool needs_times) const {
    const size_t op = std::ranges::find(table_.columns, "op") - table_.columns.begin();
    for (const CsvRow& row : table_.rows) {
      const std::string place = fmt::format("{}:{}", file.path, row.line);
      if (needs_times && is_foreign(op_named(row.cells[op]))) {
        file.set_aside("no model reads " + printable(row.cells[op].substr(0, 80)), place);
        continue;
      }
      Measurement measurement = at_place(place, [&] { return read_row(row, file); });
      measurement.place = place;
      for (const char* name : {"config", "routing", "system"}) {
        const auto cell = measurement.flags.find(name);
        if (cell == measurement.flags.end() || (cell->first != "config" && cell->second.find('.') == std::string::npos))
          continue;
        const std::filesystem::path beside = std::filesystem::path(file.path).parent_path() / cell->second;
        if (std::error_code ignored; std::filesystem::exists(beside, ignored)) cell->second = beside;
      }
      needs_times ? file.add(std::move(measurement)) : file.rows.push_back(std::move(measurement));
    }
  }

 private:
  /// Unknown columns are allowed, unless one seems to hold a flag that the row would otherwise leave at its default.
  void require_no_flag_in(const std::string& column, const std::string& cell, const Measurement& row) const {
    const auto op = std::ranges::find(all_ops(), row.op, &Op::name);
    if (op == all_ops().end() || !judged_.emplace(column, row.op).second) return;
    for (const std::string& flag : flags_of(*op)) {
      if (std::ranges::count(flags_, flag_named(flag)) == 0 && resembles(column, cell, flag, *op))
        fail("unknown column '{}'. Did you mean {}? Rename it, or add that column", printable(column), flag);
    }
  }

  /// Release 0.1.0's `run` timed attention on one device, and wrote its own --ranks beside it. It had no --pass.
  void drop_ranks_without_meaning(Measurement& row) const {
    if (row.op == "attention" && !row.flags.contains("pass") && std::ranges::count(table_.columns, "lora-rank") > 0)
      row.flags.erase("ranks");
  }

  void read_time(const TimeColumn& time, const std::string& column, const std::string& cell, Measurement& row) const {
    // For any other op, a deployment's two times are only remarks.
    if (time.kind >= TimeColumn::Kind::per_token && row.op != "serve") return;
    std::string name = column;
    std::ranges::replace(name, '-', '_');
    const Seconds value = time.unit * at_place(printable(name), [&] { return numbers_.real(cell); });
    if (time.kind == TimeColumn::Kind::per_token ||
        (time.kind == TimeColumn::Kind::time && std::isnan(row.time.count())))
      row.time = value;
    if (time.kind == TimeColumn::Kind::serial) row.serial = value;
    if (time.kind == TimeColumn::Kind::first_token) row.first_token = value;
  }

  std::string value_of(const FlagInfo& flag, std::string cell) const {
    if (flag.value != "NUMBER" && flag.value != "SHARE") return Numbers::count(cell, numbers_.decimal_mark());
    if (numbers_.decimal_mark() == ',') std::ranges::replace(cell, ',', '.');
    return cell;
  }

  Measurement read_row(const CsvRow& row, MeasurementFile& file) const {
    const std::string& op = row.cells[std::ranges::find(table_.columns, "op") - table_.columns.begin()];
    if (Numbers::is_missing(op)) fail("op is empty; begin a line of remarks with '#'");
    Measurement measurement{.op = op_named(op), .time = Seconds(std::nan(""))};
    std::vector<size_t> further;
    int64_t nodes = 0;
    for (size_t index = 0; index < row.cells.size(); ++index) {
      const std::string& column = table_.columns[index];
      const std::string& cell = row.cells[index];
      if (Numbers::is_missing(cell) || column == "op") continue;
      if (column == "source") {
        measurement.source = printable(cell);
      } else if (const auto& time = times_[index]) {
        read_time(*time, column, cell, measurement);
      } else if (const FlagInfo* flag = flags_[index];
                 flag != nullptr && !is_of_other_ops(flag->name, measurement.op)) {
        measurement.flags[flag->name] = value_of(*flag, cell);
      } else if (!is_remark(column)) {
        further.push_back(index);
        if (counts_nodes(column) && is_a_count(cell))
          nodes = at_place(column, [&] { return parse_integer(cell, 1, most_ranks); });
        if (cell != file.hardware && names_a_device(column, cell)) file.name_hardware(cell);
      }
    }
    for (const size_t index : further) require_no_flag_in(table_.columns[index], row.cells[index], measurement);
    std::erase_if(measurement.flags, [&](const auto& flag) { return only_labels(flag.first, measurement.op); });
    drop_ranks_without_meaning(measurement);
    drop_own_without_meaning(measurement);
    if (nodes > 1 && measurement.flags.contains("ranks")) {
      const int64_t ranks = at_place("ranks", [&] { return parse_integer(measurement.flags["ranks"], 1, most_ranks); });
      measurement.flags.emplace("ranks-per-node", std::to_string(divide_up(ranks, nodes)));
    }
    return measurement;
  }

  CsvTable table_;
  Numbers numbers_;
  std::vector<std::optional<TimeColumn>> times_;
  std::vector<const FlagInfo*> flags_;
  mutable std::set<std::pair<std::string, std::string>> judged_;  ///< The (column, op) pairs checked so far.
};

}  // namespace

void read_measurement_table(std::string_view text, MeasurementFile& file) {
  const TableReader reader(text, file.path);
  at_place(file.path, [&] { reader.require_one_time_column(); });
  file.holds_predictions = reader.holds_predictions();
  reader.read(file, true);
  file.formats.insert("measurement table");
  // The PyTorch benchmark names its device in its title.
  const std::string_view title = text.substr(0, text.find('\n'));
  for (const std::string& part : split(title.starts_with("# fusesim-torch-bench") ? title : "", ";")) {
    if (part.starts_with("device ")) file.name_hardware(part.substr(part.find(' ') + 1));
  }
}

std::vector<Measurement> read_queries(const std::string& path) {
  MeasurementFile file{path};
  TableReader(read_text_file(path, largest_measurement_file), path).read(file, false);
  return file.rows;
}

}  // namespace fusesim
