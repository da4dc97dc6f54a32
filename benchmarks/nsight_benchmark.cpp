// Compares loading an export of a million kernels and their launches with the sqlite3 shell printing only the kernels.

#include <benchmark/benchmark.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>

#include "fusesim/base/text.hpp"
#include "fusesim/benchmarks/timing.hpp"
#include "fusesim/traces/read/read_trace.hpp"

namespace fusesim::benchmarks {
namespace {

/// Counts this process's threads and its children. Other load on the machine disturbs it less than wall time.
template <typename Action>
double processor_seconds(const Action& action) {
  const auto used = [] {
    double seconds = 0;
    for (const auto who : {RUSAGE_SELF, RUSAGE_CHILDREN}) {
      rusage usage{};
      getrusage(who, &usage);
      for (const timeval time : {usage.ru_utime, usage.ru_stime})
        seconds += static_cast<double>(time.tv_sec) + 1e-6 * static_cast<double>(time.tv_usec);
    }
    return seconds;
  };
  const double before = used();
  action();
  return used() - before;
}

void million_kernels(benchmark::State& state) {
  const std::string path = std::filesystem::temp_directory_path() / fmt::format("fusesim-{}.sqlite", getpid());
  const auto run = [&](const std::string& program, const std::string& rest) {
    return processor_seconds(
        [&] { time_command(state, fmt::format("{} {} {} > /dev/null", program, shell_word(path), rest)); });
  };
  run("sqlite3 -bail", "< " + shell_word(FUSESIM_EXPORT_SQL));
  double printing = 0;
  double printing_less = 0;
  double loading = 0;
  double tracing = 0;
  for ([[maybe_unused]] auto round : state) {
    printing += run("sqlite3", "'SELECT * FROM CUPTI_ACTIVITY_KIND_KERNEL'");
    printing_less += run("sqlite3",
                         "'SELECT start, end, globalPid, deviceId, streamId, correlationId, demangledName FROM "
                         "CUPTI_ACTIVITY_KIND_KERNEL'");
    loading += processor_seconds([&] {
      std::vector<std::string> warnings;
      if (read_trace({path}, {}, warnings).links.size() != 1'000'000) state.SkipWithError("launches were lost");
    });
    tracing += run(shell_word(FUSESIM_PROGRAMS "/fusesim") + " trace", "2> /dev/null");
  }
  std::filesystem::remove(path);
  state.counters["sqlite3_s"] = {printing, benchmark::Counter::kAvgIterations};
  state.counters["load_over_sqlite3"] = loading / printing;
  state.counters["load_over_seven_columns"] = loading / printing_less;
  state.counters["trace_over_sqlite3"] = tracing / printing;
}

BENCHMARK(million_kernels)->Iterations(5)->Unit(benchmark::kSecond);

}  // namespace
}  // namespace fusesim::benchmarks

BENCHMARK_MAIN();
