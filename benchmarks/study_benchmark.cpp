// Measures what folding and pruning save, as ratios within one run.

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fusesim/benchmarks/timing.hpp"
#include "fusesim/sim/study/tune.hpp"
#include "fusesim/tests/support/tuning_problems.hpp"

namespace fusesim::benchmarks {
namespace {

void folded_ring(benchmark::State& state, const char* system) {
  constexpr int folded_runs = 10;
  Catalog catalog;
  engine::Worker worker;
  const Query query = parse_query(
      "all-reduce", {{"system", system}, {"ranks", "1024"}, {"bytes", "64MiB"}, {"algorithm", "ring"}}, catalog);
  const auto run = [&](bool fold) {
    return wall_time([&] { simulate(query, query.op->schedules.front(), worker, {.fold = fold}); });
  };
  run(true);
  Seconds folded{};
  Seconds unfolded{};
  while (state.KeepRunning()) {
    for (int each = 0; each < folded_runs; ++each) folded += run(true) / folded_runs;
    unfolded += run(false);
  }
  state.counters["folded_ms"] = benchmark::Counter(1e3 * folded.count(), benchmark::Counter::kAvgIterations);
  state.counters["times_faster"] = unfolded / folded;
}

struct Usage {
  Seconds time{unlimited};
  double mebibytes = 0;  ///< The peak memory of the command or its engine, whichever is larger.
};

/// The best of a few runs of a whole command.
Usage usage_of(benchmark::State& state, const std::string& arguments, int runs) {
  const std::string command = fmt::format("exec '" FUSESIM_PROGRAMS "/fusesim' predict {} > /dev/null 2>&1", arguments);
  Usage least;
  for (int run = 0; run < runs; ++run) {
    rusage used{};
    int status = 0;
    least.time = std::min(least.time, wall_time([&] {
                            const pid_t child = fork();
                            if (child == 0) _exit(execl("/bin/sh", "sh", "-c", command.c_str(), nullptr));
                            wait4(child, &status, 0, &used);
                          }));
    if (status != 0) state.SkipWithError("a command failed");
    least.mebibytes = static_cast<double>(used.ru_maxrss) / 1024;
  }
  return least;
}

void whole_process(benchmark::State& state, const char* collective) {
  while (state.KeepRunning()) {
    const Usage usage =
        usage_of(state, fmt::format("{} --system ideal --ranks 1024 --bytes 64MiB --algorithm ring", collective), 10);
    state.counters["ms"] = 1e3 * usage.time.count();
    state.counters["MiB"] = usage.mebibytes;
  }
}

void ten_times_the_ranks(benchmark::State& state, const char* query) {
  while (state.KeepRunning()) {
    const Usage few = usage_of(state, fmt::format("{} --ranks 10240", query), 3);
    const Usage many = usage_of(state, fmt::format("{} --ranks 102400", query), 1);
    state.counters["s"] = many.time.count();
    state.counters["MiB"] = many.mebibytes;
    state.counters["times_the_time"] = many.time / few.time;
    state.counters["times_the_memory"] = many.mebibytes / few.mebibytes;
  }
}

void tuning(benchmark::State& state) {
  Catalog catalog;
  engine::Worker worker;
  std::array<double, 2> simulations{};
  std::array<Seconds, 2> took{};
  double worst = 1;
  while (state.KeepRunning()) {
    for (Flags flags : test::tuning_problems(50, state.range(0))) {
      const std::string op = flags.extract("op").mapped();
      std::array<Tuning, 2> found;
      for (size_t exhaustive = 0; exhaustive < 2; ++exhaustive) {
        took.at(exhaustive) +=
            wall_time([&] { found.at(exhaustive) = tune(op, flags, exhaustive == 1, catalog, worker); });
        simulations.at(exhaustive) += found.at(exhaustive).simulations;
      }
      worst = std::max(worst, *found[0].trials[0].time / *found[1].trials[0].time);
    }
  }
  state.counters["worst_percent"] = 100 * (worst - 1);
  state.counters["share_of_simulations"] = simulations[0] / simulations[1];
  state.counters["share_of_time"] = took[0] / took[1];
}

constexpr const char* all_reduce = "all-reduce --bytes 1600MiB --algorithm ring";
constexpr const char* ag_gemm = "ag-gemm --m 102400 --n 102400 --k 8192 --schedule ring";

BENCHMARK_CAPTURE(whole_process, all_reduce, "all-reduce")->Iterations(1);
BENCHMARK_CAPTURE(whole_process, all_to_all, "all-to-all")->Iterations(1);
BENCHMARK_CAPTURE(ten_times_the_ranks, all_reduce, all_reduce)->Iterations(1);
BENCHMARK_CAPTURE(ten_times_the_ranks, ag_gemm, ag_gemm)->Iterations(1);
BENCHMARK_CAPTURE(folded_ring, ideal, "ideal")->Iterations(1);
BENCHMARK_CAPTURE(folded_ring, h100, "h100-sxm")->Iterations(1);
BENCHMARK(tuning)->Arg(2)->Iterations(1);

}  // namespace
}  // namespace fusesim::benchmarks

BENCHMARK_MAIN();
