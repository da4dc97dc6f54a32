#include <cmath>
#include <span>
#include <utility>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/logs/nccl_run.hpp"
#include "fusesim/calibration/logs/readers.hpp"

// The text that nccl-tests and rccl-tests print. Columns come and go between versions and headers are often cut off, so
// a row is known by its own shape: size, count, type, maybe a reduction and a root, then time and bandwidths.

namespace fusesim {
namespace {

using Words = std::span<const std::string>;

std::optional<Rounded> rounded(const std::string& word) {
  const auto value = number_in(word);
  if (!value) return std::nullopt;
  const size_t end = std::min(word.find('e'), word.size());
  const double exponent =
      end < word.size() ? number_in(word.substr(end + (word[end + 1] == '+' ? 2 : 1))).value_or(0) : 0;
  const size_t decimals = end - std::min(word.find('.'), end - 1) - 1;
  return Rounded{*value, 0.5 * std::pow(10, exponent - static_cast<double>(decimals))};
}

/// Reads the words as time, bandwidths and check. Returns false unless the time and the bandwidth agree.
bool read_timing(Words words, Seconds unit, NcclRow& row) {
  if (words.size() < 3) return false;
  const auto time = rounded(words[0]);
  const auto algorithm = rounded(words[1]);
  const auto bus = rounded(words[2]);
  if (!time || !algorithm || !bus || time->value <= 0) return false;
  const double scale = in_microseconds(unit);
  const double implied = static_cast<double>(row.size) / (1e3 * time->value * scale);
  if (std::abs(implied - algorithm->value) > 2 * algorithm->error + implied * (0.02 + 2 * time->error / time->value))
    return false;
  row.microseconds = {time->value * scale, time->error * scale};
  row.algorithm_bandwidth = *algorithm;
  row.bus_bandwidth = *bus;
  // Older versions print the largest error, which rounding alone makes more than 0.
  constexpr size_t check = 3;
  constexpr size_t check_in_place = 7;
  row.is_checked = words.size() > check_in_place && words[check] != "n/a";
  row.is_checked_in_place = row.is_checked && words[check_in_place] != "n/a";
  // With per-iteration times, the in-place columns lie further right.
  const bool is_plain = words.size() <= check_in_place + 3;
  row.is_wrong = (words.size() > check && number_in(words[check]) >= 1) ||
                 (is_plain && words.size() > check_in_place && number_in(words[check_in_place]) >= 1);
  return true;
}

/// The words of a row, from its size on; empty if the line holds no row.
Words row_in(const LogLine& line) {
  const Words words = line.words;
  for (size_t at = 0; !line.text.starts_with('#') && at + 2 < words.size(); ++at) {
    if (count_in(words[at]) && count_in(words[at + 1]) && nccl_element_size(words[at + 2]) > 0)
      return words.subspan(at);
  }
  return {};
}

/// A row is printed in three pieces, and some launchers end a line after each.
bool continues_row(const LogLine& start, const LogLine& next) {
  constexpr size_t before_second_timing = 9;
  const size_t words = row_in(start).size();
  return words > 0 && words <= before_second_timing && next.words.size() > 2 && row_in(next).empty() &&
         std::ranges::all_of(next.words, [](const std::string& word) { return number_in(word) || word == "n/a"; });
}

class Reader {
 public:
  Reader(std::map<int, Detour> detours, const LogHints& hints, MeasurementFile& file)
      : detours_(std::move(detours)), hints_(hints), file_(file) {}

  void read(const LogLine& line) {
    const Words words = line.words;
    if (const Words row = row_in(line); !row.empty()) return read_row(row, line.number);
    if (line.has("test concluded") || line.has("bus bandwidth") || line.has("out of bounds")) return finish_run();
    if (line.has("rank ") && line.has(" pid ")) return read_device(line);
    if (line.has("nthread ") || line.has("algbw")) finish_run();
    if (line.has("nthread ")) {
      const size_t at = line.text.find("agg iters:");
      const auto counts = split(at == std::string::npos ? "" : line.text.substr(at), " :");
      run_.is_aggregated = counts.size() > 2 && count_in(counts[2]) > 1;
      run_.is_blocking = false;
    }
    if (line.has("blocking enabled")) run_.is_blocking = true;
    if (line.has("algbw")) times_the_host_ = line.has("cputime");
    if (line.has("(gb/s)") && line.has("(b)"))
      unit_ = line.has("(ms)") ? Seconds(1e-3) : line.has("(ns)") ? Seconds(1e-9) : Seconds(1e-6);
    for (const std::string& word : words) {
      if (word.find("_perf") == std::string::npos) continue;
      finish_run();
      run_.devices.clear();
      (line.has("test starting") ? run_.program : run_.last_command) = word.substr(word.rfind('/') + 1);
    }
  }

  void finish_run() {
    if (!has_rows_) return;
    add_rows();
    run_ = {};
    has_rows_ = false;
  }

 private:
  void add_rows() {
    file_.formats.insert("nccl-tests");
    file_.times_whole_jobs = true;
    add_nccl_run(run_, hints_, file_);
    run_.rows.clear();
  }

  void read_device(const LogLine& line) {
    finish_run();
    const auto number = [&](std::string_view word) {
      return static_cast<int>(std::min<int64_t>(count_in(line.after(word)).value_or(0), most_ranks - 1));
    };
    // Rank 0 starts a new device list, since a run that printed no rows leaves its list behind.
    if (number("rank") == 0) run_.devices.clear();
    const auto bus = std::ranges::find_if(line.words, [](const std::string& word) { return word.starts_with('['); });
    run_.devices.push_back({number("rank"), number("group"), line.after("on"), number("device"),
                            bus == line.words.end() ? "" : *bus,
                            bus == line.words.end() ? "" : join(std::span(bus + 1, line.words.end()), " ")});
  }

  void read_row(Words words, int line) {
    has_rows_ = true;
    NcclRow row{fmt::format("{}:{}", file_.path, line), std::stoll(words[0]), std::stoll(words[1]),
                nccl_element_size(words[2])};
    words = words.subspan(3);
    if (!words.empty() && !number_in(words.front())) {
      row.reduces = words.front() != "none";
      words = words.subspan(1);
    }
    // A time has decimals unless it is far larger than any root rank, so a small integer here is the root.
    constexpr int64_t least_whole_time = 10'000;
    if (!words.empty() &&
        (words.front() == "-1" || count_in(words.front()).value_or(least_whole_time) < least_whole_time)) {
      row.has_root = words.front() != "-1";
      words = words.subspan(1);
    }
    if (times_the_host_) return file_.set_aside("cputime is the host's time to launch; run without -C", row.place);
    if (row.size > 0 && !read_timing(words, unit_, row)) {
      return file_.set_aside("the row is cut off, or its time and its bandwidth disagree", row.place);
    }
    if (starts_a_run(row)) add_rows();
    run_.rows.push_back(std::move(row));
    // NCCL connects its ranks before a run's first row, or when a size first needs them.
    for (; !detours_.empty() && detours_.begin()->first <= line; detours_.erase(detours_.begin()))
      run_.detours.try_emplace(detours_.begin()->second, detours_.begin()->first);
  }

  /// Sizes start again for another type or cycle. If only some rows of several runs were kept, a new run's size may
  /// also be the same or larger.
  bool starts_a_run(const NcclRow& row) const {
    if (run_.rows.empty()) return false;
    const NcclRow& last = run_.rows.back();
    return row.size < last.size || (row.size == last.size && row.size > 0 && run_.devices.empty()) ||
           !can_be_of_one_run(last, row);
  }

  std::map<int, Detour> detours_;  ///< Those that no run has taken yet.
  const LogHints& hints_;
  MeasurementFile& file_;
  NcclRun run_;
  bool has_rows_ = false;
  Seconds unit_{1e-6};
  bool times_the_host_ = false;
};

}  // namespace

void read_nccl_log(const LogLines& lines, std::map<int, Detour> detours, const LogHints& hints, MeasurementFile& file) {
  Reader reader(std::move(detours), hints, file);
  for (auto next = lines.begin(); next != lines.end();) {
    LogLine line = *next++;
    for (; next != lines.end() && continues_row(line, *next); ++next)
      line.words.insert(line.words.end(), next->words.begin(), next->words.end());
    reader.read(line);
  }
  reader.finish_run();
}

}  // namespace fusesim
