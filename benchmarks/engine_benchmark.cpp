// Measures what fusesim costs on top of SimGrid. Each benchmark alternates between fusesim and a minimal SimGrid
// program that sends the same messages, and reports their ratio.

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <chrono>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <simgrid/s4u.hpp>

#include "fusesim/benchmarks/timing.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace {

namespace s4u = simgrid::s4u;
using fusesim::Seconds;
using fusesim::benchmarks::time_command;
using fusesim::benchmarks::wall_time;

constexpr int most_ranks = 256;
constexpr int64_t ring_bytes = 64 << 20;

/// A ring all-reduce on a star, with no actors: each message is started by the end of the one before it.
class BareRing {
 public:
  explicit BareRing(int hosts) {
    for (const char* option :
         {"network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0", "surf/precision:1e-12"}) {
      s4u::Engine::set_config(option);
    }
    s4u::NetZone* zone = s4u::create_star_zone("star");
    for (int rank = 0; rank < hosts; ++rank) {
      s4u::Host* host = zone->create_host(fmt::format("host {}", rank), 1);
      const s4u::Link* link = zone->create_split_duplex_link(fmt::format("link {}", rank), 50e9)->set_latency(0.5e-6);
      zone->add_route(host->get_netpoint(), nullptr, nullptr, nullptr, {{link, s4u::LinkInRoute::Direction::UP}}, true);
      ranks_.push_back({rank, host});
    }
    zone->seal();
    s4u::Activity::on_completion_cb([this](const s4u::Activity& done) { send(*done.get_data<Rank>()); });
  }

  /// Returns the number of messages.
  int64_t run(int ranks) {
    size_ = ranks;
    for (int rank = 0; rank < ranks; ++rank) {
      ranks_[rank].sent = 0;
      send(ranks_[rank]);
    }
    engine_.run();
    return int64_t{2} * (ranks - 1) * ranks;
  }

 private:
  struct Rank {
    int number = 0;
    s4u::Host* host = nullptr;
    int sent = 0;
    s4u::CommPtr message;
    s4u::CommPtr ending;  // SimGrid still uses the message whose completion it is reporting.
  };

  void send(Rank& from) {
    if (from.sent++ == 2 * (size_ - 1)) return;
    from.ending = from.message;
    from.message = s4u::Comm::sendto_async(from.host, ranks_[(from.number + 1) % size_].host, ring_bytes / size_);
    from.message->set_data(&from);
  }

  s4u::Engine engine_{"bare"};
  std::vector<Rank> ranks_;
  int size_ = 0;
};

/// SimGrid allows one engine a process, so all benchmarks share this ring.
BareRing& bare_ring() {
  static auto* const ring = new BareRing(most_ranks);
  return *ring;
}

/// fusesim's time includes building the programs, costing them, and the round trip to the engine.
void unfolded_ring(benchmark::State& state, const char* system) {
  const auto ranks = static_cast<int>(state.range(0));
  fusesim::Catalog catalog;
  fusesim::engine::Worker worker;
  const fusesim::Query query = fusesim::parse_query("all-reduce",
                                                    {{"system", system},
                                                     {"ranks", std::to_string(ranks)},
                                                     {"bytes", std::to_string(ring_bytes)},
                                                     {"algorithm", "ring"},
                                                     {"set", "link.latency=1us link.ranks=256"}},
                                                    catalog);
  const fusesim::Schedule schedule = make_schedule(query, query.op->schedules.front());
  const auto simulate = [&] { return fusesim::Simulation(*query.system, schedule, {.fold = false}, worker).time(); };
  simulate();

  Seconds ours{};
  Seconds theirs{};
  double messages = 0;
  while (state.KeepRunning()) {
    ours += wall_time(simulate);
    theirs += wall_time([&] { messages += static_cast<double>(bare_ring().run(ranks)); });
  }
  state.counters["messages_a_second"] = messages / ours.count();
  state.counters["bare"] = messages / theirs.count();
  state.counters["share_of_bare"] = theirs / ours;
}

void main_job(benchmark::State& state) {
  const std::string bare =
      fmt::format("exec '{}' --start-only", std::filesystem::read_symlink("/proc/self/exe").string());
  const std::string job = "exec '" FUSESIM_PROGRAMS
                          "/fusesim' predict ag-gemm --system h100-sxm --ranks 8 --m 8192 --n 57344 --k 8192 --dtype "
                          "bf16 --trace /dev/null > /dev/null";
  Seconds ours{};
  Seconds theirs{};
  while (state.KeepRunning()) {
    ours += time_command(state, job);
    theirs += time_command(state, bare);
  }
  state.counters["ms"] = benchmark::Counter(1e3 * ours.count(), benchmark::Counter::kAvgIterations);
  state.counters["bare_ms"] = benchmark::Counter(1e3 * theirs.count(), benchmark::Counter::kAvgIterations);
  state.counters["times_bare"] = ours / theirs;
}

/// Times the whole command on a skewed DeepSeek-V3 layer, relative to the same layer on 64 ranks.
void moe_layer(benchmark::State& state) {
  constexpr int64_t usual_ranks = 64;
  const auto run = [&](int64_t ranks) {
    return time_command(state,
                        fmt::format("exec '" FUSESIM_PROGRAMS
                                    "/fusesim' predict moe --ranks {} --tokens 4096 --hidden 7168 --ffn 2048 --experts "
                                    "256 --top-k 8 --dtype fp8-block --routing zipf:0.5 > /dev/null 2>&1",
                                    ranks));
  };
  Seconds own{};
  Seconds usual{};
  while (state.KeepRunning()) {
    own += run(state.range(0));
    usual += run(usual_ranks);
  }
  state.counters["s"] = benchmark::Counter(own.count(), benchmark::Counter::kAvgIterations);
  state.counters["times_64_ranks"] = own / usual;
  state.counters["times_the_pairs"] = std::pow(static_cast<double>(state.range(0)) / usual_ranks, 2);
}

/// Each point simulates `serial` and `ring`. The bare loop sends one message for each of their flows on all ranks.
void sweep_points(benchmark::State& state) {
  constexpr int points = 10'000;
  constexpr int ranks = 8;
  const auto sweep_on = [&](const char* cores) {
    return time_command(state, fmt::format("exec taskset -c {} '" FUSESIM_PROGRAMS
                                           "/fusesim' sweep ag-gemm --ranks {} --m 8:{}:8 --n 57344 --k 8192 "
                                           "--schedule ring --csv /dev/null 2> /dev/null",
                                           cores, ranks, 8 * points));
  };
  fusesim::Catalog catalog;
  fusesim::engine::Worker worker;
  const fusesim::Query query =
      fusesim::parse_query("ag-gemm", {{"m", "8192"}, {"n", "57344"}, {"k", "8192"}, {"schedule", "ring"}}, catalog);
  int64_t flows = 0;
  for (const auto* kind : schedules_to_compare(query)) flows += simulate(query, *kind, worker, {.fold = false}).flows();
  Seconds one{};
  Seconds two{};
  Seconds bare{};
  while (state.KeepRunning()) {
    one += sweep_on("0");
    two += sweep_on("0,1");
    bare += wall_time([&] {
      for (int64_t messages = 0; messages < flows * points;) messages += bare_ring().run(ranks);
    });
  }
  state.counters["points_a_second"] = points * static_cast<double>(state.iterations()) / one.count();
  state.counters["flows"] = static_cast<double>(flows);
  state.counters["times_bare"] = one / bare;
  state.counters["two_cores"] = one / two;
}

BENCHMARK(sweep_points)->UseRealTime()->Iterations(3);
BENCHMARK(moe_layer)->RangeMultiplier(2)->Range(32, 256)->UseRealTime()->Iterations(2);
BENCHMARK_CAPTURE(unfolded_ring, ideal, "ideal")->Arg(8)->Arg(64)->Arg(most_ranks)->UseRealTime()->MinTime(2);
BENCHMARK_CAPTURE(unfolded_ring, h100, "h100-sxm")->Arg(8)->Arg(64)->Arg(most_ranks)->UseRealTime()->MinTime(2);
BENCHMARK(main_job)->UseRealTime()->MinTime(2);

}  // namespace

int main(int count, char** words) {
  xbt_log_control_set("root.thresh:error");
  if (count == 2 && std::string_view(words[1]) == "--start-only") {
    BareRing(2).run(2);
    return 0;
  }
  benchmark::Initialize(&count, words);
  benchmark::SetDefaultTimeUnit(benchmark::kMillisecond);
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}
