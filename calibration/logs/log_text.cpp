#include "fusesim/calibration/logs/log_text.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <regex>
#include <set>
#include <utility>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/logs/launcher_tags.hpp"

namespace fusesim {
namespace {

constexpr size_t longest_line = 4096;
constexpr size_t most_log_words = 3'000'000;
constexpr std::string_view digits = "0123456789";
constexpr size_t nowhere = std::string::npos;

/// Where "host:pid:thread [0] NCCL INFO" has its first colon; nothing if the line holds no such message.
std::optional<size_t> end_of_host(const std::string& line) {
  const size_t mark = std::min(line.find("nccl info"), line.find("nccl warn"));
  // NCCL's version line has no host before it.
  if (const size_t version = line.find("nccl version "); mark == nowhere && version != nowhere) return version;
  if (mark == nowhere) return std::nullopt;
  const size_t device = line.rfind(" [", mark);
  const size_t thread = device == nowhere ? nowhere : line.rfind(':', device);
  const size_t process = thread == nowhere || thread == 0 ? nowhere : line.rfind(':', thread - 1);
  return process == nowhere ? 0 : process;
}

/// The part of a row that was printed before an NCCL message began. The host's name follows its last word with no
/// space.
std::string before_host(std::string start, const std::set<std::string>& hosts) {
  const size_t word = start.find_last_of(" \t") + 1;
  for (size_t at = word; at < start.size(); ++at) {
    if (hosts.contains(start.substr(at))) return start.substr(0, at);
  }
  for (const std::string_view cell : {"n/a", "sum", "none", "prod", "min", "max", "avg", "float"}) {
    if (start.compare(word, cell.size(), cell) == 0) return start.substr(0, word + cell.size());
  }
  start.resize(std::min(start.find_first_not_of("-.0123456789", word), start.size()));
  return start;
}

size_t at_most_limit(size_t words) {
  if (words > most_log_words) fail("it holds more than {} words; cut it into several", most_log_words);
  return words;
}

}  // namespace

std::string LogLine::after(std::string_view word) const {
  const auto found = std::ranges::find(words, word);
  return words.end() - found > 1 ? *(found + 1) : "";
}

LogLines lines_of_log(std::string_view text) {
  LogLines lines;
  std::set<std::string> hosts;
  LogLine open;
  size_t words = 0;
  for (int number = 1; !text.empty(); ++number) {
    const size_t end = std::min(text.find('\n'), text.size());
    const std::string line = without_tags(lower_case(text.substr(0, std::min(end, longest_line))));
    text.remove_prefix(std::min(end + 1, text.size()));
    if (open.text.empty()) open.number = number;
    if (const auto host_end = end_of_host(line)) {
      const std::string start(trim(line.substr(0, *host_end)));
      if (start.find_first_of(" \t") == nowhere) {
        if (!start.empty()) hosts.insert(start);
      } else if (digits.find(start.front()) != nowhere && open.text.size() < longest_line) {
        open.text += before_host(start, hosts) + " ";
      }
      if (!text.empty()) continue;
    } else {
      open.text += line;
    }
    open.words = split(open.text, " \t");
    // A message may begin with a line break of its own.
    if (open.words.empty() || (trim(line).empty() && !text.empty())) continue;
    open.text = join(open.words, " ");
    if (open.has("rank ") && open.has(" pid ")) hosts.insert(open.after("on"));
    words = at_most_limit(words + open.words.size());
    lines.push_back(std::exchange(open, {}));
  }
  return lines;
}

std::optional<double> number_in(std::string_view word) {
  double value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc() || end != word.data() + word.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::optional<int64_t> count_in(std::string_view word) {
  constexpr size_t most_digits = 15;
  if (word.empty() || word.size() > most_digits || word.find_first_not_of(digits) != nowhere) return std::nullopt;
  return std::stoll(std::string(word));
}

std::optional<Collective> collective_named_in(std::string_view name) {
  static const std::vector<std::pair<std::string_view, Collective>> spellings{
      {"reducescatter", Collective::reduce_scatter}, {"allreduce", Collective::all_reduce},
      {"allgather", Collective::all_gather},         {"alltoall", Collective::all_to_all},
      {"all2all", Collective::all_to_all},           {"broadcast", Collective::broadcast},
      {"sendrecv", Collective::send_recv},           {"reduce", Collective::reduce}};
  std::string letters = lower_case(name);
  if (letters.find("alltoallv") != nowhere) return std::nullopt;
  std::erase_if(letters, [](char letter) { return letter == '_' || letter == '-' || letter == ' '; });
  std::optional<Collective> found;
  for (const auto& [spelling, collective] : spellings) {
    const size_t at = letters.find(spelling);
    if (at == nowhere) continue;
    if (found && found != collective) return std::nullopt;
    found = collective;
    letters.erase(at, spelling.size());
  }
  return found;
}

std::optional<Collective> collective_named_by(const std::string& path) {
  const std::filesystem::path file(path);
  const auto by_file = collective_named_in(file.filename().string());
  return by_file ? by_file : collective_named_in(file.parent_path().filename().string());
}

NamedJob job_named_by(const std::string& path) {
  const std::string name = "_" + std::filesystem::path(path).filename().string() + "_";
  const auto number = [&](const std::string& pattern,
                          std::regex::flag_type flags = std::regex::icase) -> std::optional<int> {
    std::smatch match;
    if (!std::regex_search(name, match, std::regex(pattern, std::regex::ECMAScript | flags))) return std::nullopt;
    const int64_t value = count_in(match.str(1)).value_or(0);
    return value > 0 && value <= most_ranks ? std::optional(static_cast<int>(value)) : std::nullopt;
  };
  // A count may come before its word, as in "2nodes", or after it, as in "nodes=2".
  const auto counted = [&](const std::string& word) {
    const auto before = number("[-_. ]([0-9]+)" + word + "[-_. ]");
    return before ? before : number("[-_. ]" + word + "[-_=]?([0-9]+)[-_. ]");
  };
  const auto exactly = std::regex::ECMAScript;
  NamedJob job{number("[-_. ]n[-_=]?([0-9]+)[-_. N]", exactly), number("[-_. 0-9]N[-_=]?([0-9]+)[-_. n]", exactly)};
  // Only the pair of n and N is trusted, since either letter alone may mean ranks or nodes.
  if (job.ranks && job.nodes) return job;
  job = {counted("(?:ranks|np)"), counted("n?nodes?")};
  const auto each = number("[-_. ][0-9]+x([0-9]{1,2})(?:gpus?)?[-_. ]");
  if (each && !job.nodes) job.nodes = number("[-_. ]([0-9]+)x[0-9]{1,2}(?:gpus?)?[-_. ]");
  if (each && job.nodes && !job.ranks) job.ranks = std::min(*job.nodes * *each, most_ranks);
  // Next to a node count, a GPU count is ambiguous: it may be per node or for the whole job.
  if (!job.ranks && job.nodes.value_or(1) == 1) job.ranks = counted("n?gpus?");
  return job;
}

int ranks_named_by(MeasurementFile& file, Range possible) {
  // A larger number is a job ID or a date.
  constexpr int most_named = 1024;
  const NamedJob job = job_named_by(file.path);
  const std::string name = lower_case(std::filesystem::path(file.path).filename().string());
  const std::vector<std::string> parts = split(name.substr(0, name.find('.')), "_- ");
  const int64_t last = parts.empty() || job.nodes ? 0 : count_in(parts.back()).value_or(0);
  const int ranks = job.ranks.value_or(last <= most_named && last % 2 == 0 ? static_cast<int>(last) : 0);
  if (ranks < 2 || !(possible.empty() || possible.contains(ranks)))
    fail("the log does not say how many ranks ran; add --ranks");
  file.notes.insert(fmt::format(
      "the log does not say how many ranks ran, so {} was taken from its name; --ranks overrides that", ranks));
  return ranks;
}

void place_ranks(Flags& flags, int ranks, std::optional<int> ranks_per_node, MeasurementFile& file) {
  flags["ranks"] = std::to_string(ranks);
  const std::optional<int> nodes = ranks_per_node ? std::nullopt : job_named_by(file.path).nodes;
  if (nodes && ranks % *nodes == 0) ranks_per_node = ranks / *nodes;
  if (ranks_per_node) flags["ranks-per-node"] = std::to_string(*ranks_per_node);
  file.lacks_placement |= !ranks_per_node && ranks > 1;
}

Measurement collective_run(Collective collective, int ranks, std::optional<int> ranks_per_node, MeasurementFile& file) {
  Measurement run{.op = name_of(collective)};
  place_ranks(run.flags, ranks, ranks_per_node, file);
  return run;
}

void add_timing(MeasurementFile& file, Measurement run, std::string place, int64_t bytes, Seconds time) {
  run.place = std::move(place);
  run.flags["bytes"] = std::to_string(bytes);
  run.time = time;
  file.add(std::move(run));
}

}  // namespace fusesim
