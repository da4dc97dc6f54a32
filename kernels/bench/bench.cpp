#include "fusesim/kernels/bench/bench.hpp"

#include <benchmark/benchmark.h>

#include <filesystem>
#include <mutex>
#include <random>
#include <regex>
#include <sstream>

#include "fusesim/base/text.hpp"
#include "fusesim/base/writing.hpp"
#include "fusesim/kernels/bench/kernel_cases.hpp"
#include "fusesim/kernels/device/host_memory.hpp"

namespace fusesim::kernels {
namespace {

using Clock = std::chrono::steady_clock;
using Run = benchmark::BenchmarkReporter::Run;

/// A shared machine is slow for seconds at a time. So every case is visited this often, far apart, and keeps the
/// median of all its samples.
constexpr int visits = 3;
constexpr int64_t most_samples_a_visit = 200;
/// No visit to a case that the user did not ask for may take more than this share of the budget.
constexpr double largest_share = 0.01;
constexpr Seconds between_saves{3};

/// Keeps the run, and prints nothing.
struct Collector : benchmark::BenchmarkReporter {
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override { run = runs.front(); }

  Run run;
};

std::vector<Case> choose_cases(const BenchRequest& request, Backend& backend, Arena& arena) {
  std::vector<Case> gemms;
  gemms.reserve(request.gemms.size());
  for (const auto& [shape, dtype] : request.gemms) gemms.push_back(gemm_case(backend, arena, shape, dtype));
  std::vector<Case> cases;
  if (request.gemms.empty()) {
    for (const DType dtype : request.dtypes.empty() ? backend.usual_dtypes() : request.dtypes) {
      for (const GemmShape shape : shapes_for_a_fit(backend)) gemms.push_back(gemm_case(backend, arena, shape, dtype));
    }
    cases = backend.own_cases(arena);
    std::ranges::move(other_kernel_cases(backend, arena), std::back_inserter(cases));
  }
  // A run that is cut short should still span the sizes, but small GEMMs must come first, to gauge the speed.
  std::shuffle(gemms.begin(), gemms.end(), std::mt19937(1));
  std::stable_partition(gemms.begin(), gemms.end(), [](const Case& gemm) { return gemm.flops < 1e9; });
  for (Case& gemm : gemms) {
    if (std::ranges::count(cases, gemm.name, &Case::name) == 0) cases.push_back(std::move(gemm));
  }

  std::vector<std::string> families;
  for (const Case& each : cases) {
    if (std::ranges::count(families, each.family()) == 0) families.push_back(each.family());
  }
  for (const std::string& start : request.only) {
    const bool matches = std::ranges::any_of(cases, [&](const Case& each) { return each.name.starts_with(start); });
    if (!matches) at_place("--only", [&] { fail_unknown("benchmark", start, families); });
  }
  std::erase_if(cases, [&](const Case& each) {
    return !request.only.empty() &&
           std::ranges::none_of(request.only, [&](const std::string& start) { return each.name.starts_with(start); });
  });
  return cases;
}

class Session {
 public:
  Session(const BenchRequest& request, Backend& backend)
      : request_(request), backend_(backend), arena_(backend.kernels(), backend.cache_bytes()) {
    for (Case& each : choose_cases(request, backend, arena_)) entries_.push_back({std::move(each)});
    static std::once_flag once;
    std::call_once(once, [&] {
      benchmark::AddCustomContext("fusesim_format", "1");
      benchmark::AddCustomContext("fusesim_device", backend.name());
      benchmark::AddCustomContext("fusesim_hardware", backend.describe());
      benchmark::AddCustomContext("fusesim_processes", std::to_string(backend.processes()));
    });
  }

  BenchResult run() {
    const size_t total = visits * entries_.size();
    BenchResult result;
    gauge_gemms();
    for (size_t step = 0; step < total && !result.interrupted; ++step) {
      Entry& entry = entries_[step % entries_.size()];
      if (request_.progress) request_.progress(step, total, entry.benchmark.name);
      result.interrupted = agree(request_.interrupted != nullptr && *request_.interrupted ? 1 : 0) > 0;
      if (!result.interrupted && agree(fits(entry) ? 0 : 1) == 0) visit(entry, time_for_each(step));
      if (Clock::now() - last_save_ > between_saves && !is_stream(request_.output)) save(partial_);
    }
    list_cases(result);
    if (result.cases.empty())
      fail("nothing was timed: {}", result.interrupted ? "interrupted" : "raise --budget, or ask for smaller shapes");
    const bool is_kept_apart = result.interrupted && !is_stream(request_.output);
    result.file = is_kept_apart ? partial_ : request_.output;
    save(result.file);
    if (!is_kept_apart && has_partial_) std::filesystem::remove(partial_);
    return result;
  }

 private:
  struct Entry {
    Case benchmark;
    std::vector<Seconds> samples;
    Run run;
    Seconds least_visit{};  ///< The time to prepare the case and take one sample.

    Seconds median() {
      const auto middle = samples.begin() + std::ssize(samples) / 2;
      std::ranges::nth_element(samples, middle);
      return *middle;
    }
  };

  void list_cases(BenchResult& result) {
    for (Entry& entry : entries_) {
      const Case& each = entry.benchmark;
      if (entry.samples.empty()) {
        result.skipped.push_back(each.name);
      } else {
        result.cases.push_back({each.name, entry.median(), each.flops, each.bytes});
      }
    }
  }

  Seconds time_left() const { return request_.budget - (Clock::now() - start_); }

  /// The largest of all processes' values, so that they decide alike.
  double agree(double own) {
    for (const std::string& text : backend_.exchange(fmt::format("{}", own))) own = std::max(own, parse_number(text));
    return own;
  }

  /// The time allowed for one visit: an equal part of the budget that is left beyond the remaining visits' minimum.
  Seconds time_for_each(size_t step) const {
    const size_t total = visits * entries_.size();
    Seconds needed{};
    for (size_t later = step; later < total; ++later) needed += entries_[later % entries_.size()].least_visit;
    // A case's minimum time is not known until it has been visited once.
    const double spare_share = step < entries_.size() ? 0.4 : 0.9;
    return std::max(time_left() - needed, Seconds{}) * spare_share / static_cast<double>(total - step);
  }

  /// A small GEMM tells how long the first large one would take, which cannot be stopped once it runs.
  void gauge_gemms() {
    if (request_.gemms.empty()) return;
    const Case small = gemm_case(backend_, arena_, {512, 512, 512}, request_.gemms.front().second);
    const auto sample = small.prepare();
    best_rate_[small.family()] = small.flops / std::min(sample(), sample()).count();
  }

  static double work_of(const Case& each) { return each.flops > 0 ? each.flops : each.bytes; }

  bool fits(const Entry& entry) const {
    if (!entry.samples.empty()) return entry.least_visit < time_left();
    const Case& each = entry.benchmark;
    const auto rate = best_rate_.find(each.family());
    const Seconds sample(rate == best_rate_.end() ? 0 : work_of(each) / rate->second);
    const Seconds allowed =
        request_.gemms.empty() && request_.only.empty() ? request_.budget * largest_share : request_.budget;
    constexpr double copies_in_the_arena = 8;
    return sample < allowed && 2 * sample < time_left() && each.bytes * copies_in_the_arena < available_host_bytes();
  }

  void visit(Entry& entry, Seconds allowance) {
    const Case& each = entry.benchmark;
    const Clock::time_point begun = Clock::now();
    const auto sample = each.prepare();
    // The very first call touches memory and loads code, so it is not counted.
    if (entry.samples.empty()) sample();
    const Clock::time_point ready = Clock::now();
    const Seconds first = sample();
    const Seconds each_takes = Clock::now() - ready;
    entry.samples.push_back(first);
    entry.least_visit = entry.samples.size() == 1 ? each_takes : Clock::now() - begun;
    if (work_of(each) > 0)
      best_rate_[each.family()] = std::max(best_rate_[each.family()], work_of(each) / each_takes.count());

    const auto more = static_cast<int64_t>(-agree(-std::min<double>(allowance / each_takes, most_samples_a_visit)));
    benchmark::RegisterBenchmark(each.name.c_str(),
                                 [&](benchmark::State& state) {
                                   for (bool is_first = true; state.KeepRunning(); is_first = false) {
                                     if (!is_first) entry.samples.push_back(sample());
                                     state.SetIterationTime(entry.samples.back().count());
                                   }
                                 })
        ->Iterations(more + 1)
        ->UseManualTime()
        ->Unit(benchmark::kMicrosecond);
    Collector collector;
    benchmark::RunSpecifiedBenchmarks(&collector, ".");
    benchmark::ClearRegisteredBenchmarks();
    merge(entry, std::move(collector.run));
  }

  /// A case's visits are reported as one run.
  void merge(Entry& entry, Run run) const {
    if (static_cast<int64_t>(entry.samples.size()) > run.iterations) {
      run.iterations += entry.run.iterations;
      run.real_accumulated_time += entry.run.real_accumulated_time;
      run.cpu_accumulated_time += entry.run.cpu_accumulated_time;
    }
    run.family_index = &entry - entries_.data();
    run.run_name.iterations.clear();
    const Seconds median = entry.median();
    run.counters["median_us"] = in_microseconds(median);
    if (entry.benchmark.flops > 0) run.counters["flops"] = entry.benchmark.flops;
    if (entry.benchmark.bytes > 0) run.counters["bytes"] = entry.benchmark.bytes;
    entry.run = std::move(run);
  }

  void save(const std::string& path) {
    last_save_ = Clock::now();
    std::vector<Run> runs;
    for (const Entry& entry : entries_) {
      if (!entry.samples.empty()) runs.push_back(entry.run);
    }
    if (backend_.process() != 0 || runs.empty()) return;
    std::ostringstream text;
    benchmark::JSONReporter reporter;
    reporter.SetOutputStream(&text);
    benchmark::BenchmarkReporter::Context::executable_name = "fusesim-bench";
    reporter.ReportContext({});
    reporter.ReportRuns(runs);
    reporter.Finalize();
    // Users share the file, and Google Benchmark has no option to leave out the host's name.
    write_file(path, std::regex_replace(text.str(), std::regex(R"("host_name": ".*")"), R"("host_name": "")"));
    has_partial_ |= path == partial_;
  }

  const BenchRequest& request_;
  Backend& backend_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_save_ = start_;
  std::string partial_ = free_partial_path(request_.output);
  bool has_partial_ = false;
  Arena arena_;
  std::vector<Entry> entries_;
  std::map<std::string, double> best_rate_;  ///< The best FLOP/s or bytes/s seen in each family of cases.
};

}  // namespace

std::optional<double> share_of_yardstick(const CaseResult& each, const BenchResult& all) {
  for (const CaseResult& yardstick : all.cases) {
    // Smaller sums are timed for their start-up cost, so they get no yardstick.
    const bool is_streamed = each.name.find("/rows:") != std::string::npos && each.bytes > yardstick.bytes / 4;
    if (yardstick.name == "memcpy" && is_streamed) return each.bytes / yardstick.bytes * (yardstick.time / each.time);
    const bool is_rival = yardstick.name.starts_with("sgemm/") && each.name.starts_with("gemm/") &&
                          each.name.ends_with(yardstick.name.substr(yardstick.name.find("/m:")));
    if (is_rival) return yardstick.time / each.time;
  }
  return std::nullopt;
}

BenchResult bench(const BenchRequest& request, Backend& backend) { return Session(request, backend).run(); }

}  // namespace fusesim::kernels
