#include <cmath>
#include <numeric>

#include "fusesim/base/error.hpp"
#include "fusesim/base/statistics.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/logs/readers.hpp"

// The output of MORI's two benchmarks. bench_dispatch_combine.py, for one node, prints its sizes and then each round's
// times. test_dispatch_combine_internode.py prints a table for each phase, and few of its sizes.

namespace fusesim {
namespace {

constexpr int mori_ranks_a_node = 8;
constexpr int64_t largest_mori_size = 1 << 24;

/// The numbers of the line's first list in brackets, which has one for each rank.
std::vector<double> list_in(const LogLine& line) {
  const size_t open = line.text.find('[');
  const size_t close = line.text.find(']', open);
  if (close == std::string::npos) fail("the list of the ranks' times is cut off");
  std::vector<double> times;
  for (const std::string& word : split(line.text.substr(open + 1, close - open - 1), ", ")) {
    times.push_back(number_in(word).value_or(-1));
    if (times.back() < 0) fail("'{}' is no time", printable(word));
  }
  return times;
}

struct MoriDtype {
  std::string name;
  double bytes = 0;
};

/// One benchmark names a dtype as its flag does, and the other as PyTorch does.
MoriDtype mori_dtype(const std::string& name) {
  if (name.starts_with("bf")) return {"bf16", 2};
  if (name.starts_with("fp8") || name.starts_with("float8")) return {"fp8", 1};
  if (name.starts_with("fp4") || name.starts_with("float4")) return {"fp4", 0.5};
  fail("'{}' is none of the dtypes bf16, fp8 and fp4", printable(name));
}

/// The rounds of one launch configuration.
struct MoriPhase {
  const LogLine* title = nullptr;
  std::vector<const LogLine*> rounds;
};

/// The median over the rounds of the ranks' mean time.
double microseconds_of(const MoriPhase& phase, int64_t ranks) {
  if (phase.rounds.empty()) fail("its rounds are cut off");
  std::vector<Sample> means;
  for (const LogLine* round : phase.rounds) {
    const std::vector<double> times = list_in(*round);
    if (std::ssize(times) != ranks) fail("a round has the times of {} ranks, and {} ran", times.size(), ranks);
    means.push_back({std::reduce(times.begin(), times.end()) / static_cast<double>(ranks)});
  }
  return quantile(means, 0.5);
}

class MoriReader {
 public:
  MoriReader(const LogHints& hints, MeasurementFile& file) : hints_(hints), file_(file) {}

  void read(const LogLine& line) {
    if (line.has("max_tokens_per_rank:")) {
      finish_node();
      header_ = &line;
    } else if (line.text.ends_with(" result:")) {
      is_in_phase_ = line.text == "dispatch result:" || line.text == "combine result:";
      if (is_in_phase_) phases_[line.words.front()].push_back({&line});
      phase_ = line.words.front();
    } else if (is_in_phase_ && line.has("round ") && line.has("duration(us)")) {
      phases_[phase_].back().rounds.push_back(&line);
    } else {
      read_across_nodes(line);
    }
  }

  /// Tuning prints a phase for each launch configuration, and the fastest counts.
  void finish_node() {
    for (const auto& [name, tries] : phases_)
      read_section(*tries.front().title, [&](const std::string& place) { add_node_row(name, tries, place); });
    phases_.clear();
    is_in_phase_ = false;
  }

  /// A table that ends without its `average` row is set aside.
  void finish_table(const LogLine* average) {
    if (title_ != nullptr) read_section(*title_, [&](const std::string& place) { add_table_row(average, place); });
    title_ = columns_ = best_ = nullptr;
  }

 private:
  void read_section(const LogLine& line, const std::function<void(const std::string&)>& section) {
    const std::string place = fmt::format("{}:{}", file_.path, line.number);
    file_.formats.insert("MORI's tests");
    file_.times_whole_jobs = true;
    file_.device = "cuda";
    file_.read_section(place, [&] { section(place); });
  }

  std::string setting(const std::string& key) const {
    const std::string value = header_->after(key + ":");
    return value.substr(0, value.find(','));
  }

  int64_t size(const std::string& key) const {
    if (setting(key).empty()) fail("this version of the benchmark does not print {}; write a measurement table", key);
    return at_place(key, [&] { return parse_integer(setting(key), 1, largest_mori_size); });
  }

  void add_node_row(const std::string& phase, const std::vector<MoriPhase>& tries, const std::string& place) {
    if (header_ == nullptr) fail("the line 'Running bench with max_tokens_per_rank: ...' is missing");
    const int64_t ranks = size("world_size(ep)");
    if (ranks > most_ranks) fail("it has more than {} ranks", most_ranks);
    if (phase == "combine" && !setting("quant_type").empty() && setting("quant_type") != "none")
      fail("the combine quantises its tokens; run with --quant-type none");
    const std::string dtype = setting(phase + "_dtype");
    Flags flags{{"tokens", std::to_string(size("max_tokens_per_rank"))},
                {"hidden", std::to_string(size("hidden_dim"))},
                {"experts", std::to_string(size("num_experts_per_rank") * ranks)},
                {"top-k", std::to_string(size("num_experts_per_token"))},
                {"dispatch", "normal"},
                {"dtype", mori_dtype(dtype.empty() ? setting("dtype") : dtype).name}};
    place_ranks(flags, static_cast<int>(ranks), static_cast<int>(ranks), file_);
    double best = unlimited;
    for (const MoriPhase& each : tries) best = std::min(best, microseconds_of(each, ranks));
    file_.add({place, "moe-" + phase, flags, Microseconds(best)});
  }

  void read_across_nodes(const LogLine& line) {
    if (line.has(" recv ") && line.text.ends_with(" rdma tokens")) received_ = &line;
    if (line.has("dispatch duration [")) durations_ = &line;
    if (line.text.starts_with("| dispatch performance") || line.text.starts_with("| combine performance")) {
      finish_table(nullptr);
      title_ = &line;
    }
    if (line.has("xgmi bandwidth") && line.has("latency (us)")) columns_ = &line;
    if (line.text.starts_with("| best |")) best_ = &line;
    if (line.text.starts_with("| average |")) finish_table(&line);
  }

  double cell(const LogLine* row, const std::string& column) const {
    const std::vector<std::string> names = split(columns_ != nullptr ? columns_->text : "", "|");
    const std::vector<std::string> cells = split(row != nullptr ? row->text : "", "|");
    const auto at = static_cast<size_t>(std::ranges::find(names, column) - names.begin());
    const double value = cells.size() == names.size() && at < cells.size() ? number_in(cells[at]).value_or(-1) : -1;
    if (value < 0) fail("the table is cut off, or has no number under '{}'", column);
    return value;
  }

  void add_table_row(const LogLine* average, const std::string& place) {
    constexpr int hidden = 7168;
    if (received_ == nullptr) fail("the line 'rank 0 recv ... rdma tokens' is missing, and only it tells the tokens");
    const std::optional<int> ranks = durations_ != nullptr ? static_cast<int>(list_in(*durations_).size())
                                     : hints_.ranks        ? hints_.ranks
                                                           : job_named_by(file_.path).ranks;
    if (ranks.value_or(0) < 2) fail("the log does not say how many ranks ran; add --ranks");
    const size_t open = title_->text.find('(');
    const MoriDtype dtype =
        mori_dtype(open == std::string::npos ? "bf16" : split(title_->text.substr(open), " )")[0].substr(1));
    // The benchmark counts each token once for every eight ranks.
    const int64_t rdma_tokens = count_in(received_->after("tokens")).value_or(0);
    const int64_t tokens = rdma_tokens * mori_ranks_a_node / *ranks;
    // All ranks count the same bytes, so the best rate and the best time are of one sample. Old versions cut decimals.
    const double rate = static_cast<double>(rdma_tokens) * hidden * dtype.bytes / (1e3 * cell(best_, "latency (us)"));
    const double printed = cell(best_, "rdma bandwidth (gb/s)");
    if (tokens == 0 || tokens * *ranks != rdma_tokens * mori_ranks_a_node ||
        std::abs(rate - printed) > 1 + 0.03 * printed)
      fail("the benchmark ran with other than its default sizes, and does not print them; write a measurement table");
    Flags flags{{"tokens", std::to_string(tokens)},
                {"hidden", std::to_string(hidden)},
                {"experts", "256"},
                {"top-k", "8"},
                {"dispatch", "normal"},
                {"dtype", dtype.name}};
    place_ranks(flags, *ranks, hints_.ranks_per_node.value_or(mori_ranks_a_node), file_);
    file_.notes.insert("MORI's benchmark across nodes is taken to have sent each token to 8 of 256 experts");
    file_.add({place, title_->has("dispatch") ? "moe-dispatch" : "moe-combine", flags,
               Microseconds(cell(average, "latency (us)"))});
  }

  const LogHints& hints_;
  MeasurementFile& file_;

  const LogLine* header_ = nullptr;
  std::map<std::string, std::vector<MoriPhase>, std::greater<>> phases_;  ///< By "dispatch", then "combine".
  std::string phase_;
  bool is_in_phase_ = false;

  // These are the latest lines of each kind that the benchmark across nodes has printed.
  const LogLine* received_ = nullptr;
  const LogLine* durations_ = nullptr;
  const LogLine* title_ = nullptr;
  const LogLine* columns_ = nullptr;
  const LogLine* best_ = nullptr;
};

}  // namespace

void read_mori_log(const LogLines& lines, const LogHints& hints, MeasurementFile& file) {
  MoriReader reader(hints, file);
  for (const LogLine& line : lines) reader.read(line);
  reader.finish_node();
  reader.finish_table(nullptr);
}

}  // namespace fusesim
