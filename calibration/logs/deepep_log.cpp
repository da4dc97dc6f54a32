#include <regex>

#include "fusesim/base/error.hpp"
#include "fusesim/base/statistics.hpp"
#include "fusesim/calibration/logs/readers.hpp"

// The output of DeepEP's test_intranode.py, test_internode.py and test_low_latency.py. They print only some of their
// sizes, and the others are the tests' defaults.

namespace fusesim {
namespace {

constexpr int deepep_ranks_a_node = 8;

/// The first group of `pattern` in the line.
std::optional<double> captured(const LogLine& line, const char* pattern) {
  static thread_local std::map<const char*, std::regex> compiled;
  std::smatch match;
  const std::regex& expression = compiled.try_emplace(pattern, pattern).first->second;
  return std::regex_search(line.text, match, expression) ? number_in(match.str(1)) : std::nullopt;
}

std::string whole(double number) { return fmt::format("{:.0f}", number); }

/// The kernel's time plus that of the notification before it. Versions of the test print these in different ways.
std::optional<double> microseconds_in(const LogLine& line) {
  if (const auto notify = captured(line, R"(([0-9.]+) \+ [0-9.]+ us)"))
    return *notify + captured(line, R"(\+ ([0-9.]+) us)").value_or(0);
  const auto kernel = captured(line, R"((?:transmit|\bt|avg_t): ([0-9.]+) us)");
  return kernel ? std::optional(*kernel + captured(line, "notify: ([0-9.]+) us").value_or(0)) : std::nullopt;
}

void read_best(const LogLine& line, const LogLine* config, const std::string& place, const LogHints& hints,
               MeasurementFile& file) {
  const auto time = microseconds_in(line);
  if (!time) fail("this version of the test prints no time");
  const auto size = [&](const char* pattern) {
    const auto value = config != nullptr ? captured(*config, pattern) : std::nullopt;
    if (!value) fail("the line '[config] num_tokens=...' is missing");
    return whole(*value);
  };
  Flags flags{{"tokens", size("num_tokens=([0-9]+)")},
              {"hidden", size("hidden=([0-9]+)")},
              {"top-k", size("num_topk=([0-9]+)")},
              {"experts", "256"},
              {"dispatch", "normal"},
              {"dtype", line.has("(fp8)") ? "fp8-block" : "bf16"}};
  if (const auto sms = captured(line, "sms ([0-9]+)")) flags["sms"] = whole(*sms);
  // A token goes to as many nodes as there are, up to four.
  constexpr double most_groups = 4;
  const double groups = captured(*config, "num_topk_groups=([0-9]+)").value_or(most_groups);
  std::optional<int> ranks = hints.ranks ? hints.ranks : job_named_by(file.path).ranks;
  const int on_a_node = hints.ranks_per_node.value_or(deepep_ranks_a_node);
  if (!ranks && groups < most_groups) ranks = static_cast<int>(groups) * on_a_node;
  if (!ranks) fail("the log does not say how many ranks ran; add --ranks");
  const int nodes = line.has("rdma") ? *ranks / on_a_node : 1;
  if (groups < nodes) flags["group-limit"] = fmt::format("{}/{}", whole(groups), nodes);
  place_ranks(flags, nodes > 1 ? *ranks : std::min(*ranks, on_a_node), on_a_node, file);
  file.notes.insert("DeepEP's test is taken to have run with its default of 256 experts");
  file.add({place, line.has("best dispatch") ? "moe-dispatch" : "moe-combine", flags, Microseconds(*time)});
}

/// Reads the low-latency test, in which each rank prints a line.
void read_low_latency(const std::vector<const LogLine*>& lines, const std::string& place, const LogHints& hints,
                      MeasurementFile& file) {
  constexpr double default_bytes = 128 * 8 * 7168 * 2;
  std::array<std::vector<Sample>, 2> times;
  std::set<double> printed;
  for (const LogLine* line : lines) {
    const auto dispatch = captured(*line, R"(avg_t=([0-9.]+) us \|)");
    const auto combine = captured(*line, R"(combine bandwidth: \S+ gb/s, avg_t=([0-9.]+) us)");
    const auto rate = captured(*line, "combine bandwidth: ([0-9.]+)");
    if (!dispatch || !combine || !rate) continue;
    if (std::abs(*rate * *combine * 1e3 / default_bytes - 1) > 0.03)
      fail("the test ran with other than its default sizes, and does not print them; write a measurement table");
    times[0].push_back({*dispatch});
    times[1].push_back({*combine});
    printed.insert(captured(*line, R"(\[rank ([0-9]+)\])").value_or(0));
  }
  if (printed.empty()) fail("its lines are cut off");
  // The first node's output alone looks like that of a job on one node.
  const bool is_whole =
      *printed.rbegin() + 1 == static_cast<double>(printed.size()) && printed.size() > deepep_ranks_a_node;
  const std::optional<int> ranks = hints.ranks ? hints.ranks
                                   : is_whole  ? std::optional(static_cast<int>(printed.size()))
                                               : job_named_by(file.path).ranks;
  if (!ranks) fail("the log does not say how many ranks ran; add --ranks");
  Flags flags{{"tokens", "128"}, {"hidden", "7168"}, {"top-k", "8"}, {"experts", "288"}, {"dispatch", "low-latency"}};
  place_ranks(flags, *ranks, hints.ranks_per_node.value_or(deepep_ranks_a_node), file);
  for (const bool combines : {false, true}) {
    flags["dtype"] = combines ? "bf16" : "fp8-block";
    file.add({place, combines ? "moe-combine" : "moe-dispatch", flags,
              Microseconds(quantile(times.at(combines ? 1 : 0), 0.5))});
  }
}

}  // namespace

void read_deepep_log(const LogLines& lines, const LogHints& hints, MeasurementFile& file) {
  const LogLine* config = nullptr;
  std::vector<const LogLine*> low_latency;
  const auto read = [&](const LogLine& line, const std::function<void(const std::string&)>& section) {
    const std::string place = fmt::format("{}:{}", file.path, line.number);
    file.formats.insert("DeepEP's tests");
    file.times_whole_jobs = true;
    file.device = "cuda";
    file.read_section(place, [&] { section(place); });
  };
  for (const LogLine& line : lines) {
    if (line.has("[config] num_tokens=")) config = &line;
    if (line.has("] dispatch bandwidth:") && line.has("| combine bandwidth:")) low_latency.push_back(&line);
    if (line.has("[tuning] best dispatch") || line.has("[tuning] best combine"))
      read(line, [&](const std::string& place) { read_best(line, config, place, hints, file); });
  }
  if (!low_latency.empty())
    read(*low_latency.front(), [&](const std::string& place) { read_low_latency(low_latency, place, hints, file); });
}

}  // namespace fusesim
