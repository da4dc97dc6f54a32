#include <fmt/core.h>

#include <cmath>

#include "fusesim/models/hardware/transfer_cost.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/sim/engine/simulation.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

Seconds time_of(const Query& query, bool fold = true) {
  const ScheduleKind& kind = query.schedule != nullptr ? *query.schedule : query.op->schedules.front();
  return Simulation(*query.system, make_schedule(query, kind), {.eager = query.eager, .fold = fold}, worker()).time();
}

void expect_same(Seconds a, Seconds b, const std::string& line) {
  expect(std::abs((a - b).count()) <= 1e-7 * a.count(),
         fmt::format("{}: {} us, not {}", line, in_microseconds(b), in_microseconds(a)));
}

/// The bytes that some rank must at least send or receive, whatever the algorithm.
double least_bytes(const CollectiveCall& call) {
  const int ranks = call.placement.ranks;
  if (ranks == 1) return 0;
  const bool in_blocks = call.collective == Collective::all_gather || call.collective == Collective::reduce_scatter ||
                         call.collective == Collective::all_to_all;
  return call.bytes * (in_blocks ? (ranks - 1.0) / ranks : 1);
}

TEST(SimulationProperty, NothingBeatsTheWireOrThePeak) {
  for_all([] {
    const std::string line = draw_query();
    const Query query = query_of(line);
    const System& system = *query.system;
    const Parts parts = query.op->parts(query);
    const double seconds = time_of(query).count() * (1 + 1e-9);
    if (parts.gemm) expect(seconds >= parts.gemm->flops() / system.device.peak(query.dtype), line + " beats the peak");
    if (!parts.collective) return;
    const int nics = query.placement.nodes() > 1 ? query.placement.ranks_per_node : 0;
    expect(seconds >= least_bytes(*parts.collective) / (system.link.bandwidth + nics * system.network.bandwidth),
           line + " beats the wire");
  });
}

TEST(SimulationProperty, TimeScalesWithAllRatesAndLatencies) {
  for_all([] {
    const std::string line = draw_query();
    const double factor = static_cast<double>(draw(1, 1000)) / 37;
    Query query = query_of(line);
    const Seconds before = time_of(query);
    auto slower = std::make_shared<System>(*query.system);
    for (const Figure& figure : all_figures()) {
      const bool is_rate = figure.quantity == Quantity::bandwidth || figure.quantity == Quantity::flops;
      if (is_rate || figure.quantity == Quantity::time)
        figure.set(*slower, figure.get(*slower) * (is_rate ? 1 / factor : factor));
    }
    query.system = slower;
    expect_same(before * factor, time_of(query), fmt::format("{}, times {}", line, factor));
  });
}

TEST(SimulationProperty, FoldedEqualsUnfolded) {
  for_all([] {
    const std::string line = draw_query({.even = true});
    const Query query = query_of(line);
    const Seconds unfolded = time_of(query, false);
    const Seconds folded = time_of(query, true);
    expect_same(unfolded, folded, line);
    expect(abs(unfolded - folded) < Seconds(1e-9), line + ": they differ by a nanosecond");
  });
}

TEST(Folding, KeepsGroupsThatRunAtOnce) {
  for (const char* flags :
       {"--ranks 8 --algorithm one-shot", "--ranks 8 --algorithm multimem", "--ranks 32 --algorithm ring"}) {
    const Query query = query_of(std::string("all-reduce --system h100-sxm --shape 1024x4096 --groups 2 ") + flags);
    EXPECT_TRUE(make_schedule(query, query.op->schedules.front()).program(0, false).symmetric) << flags;
    EXPECT_NEAR(time_of(query, false) / time_of(query, true), 1, 1e-7) << flags;
  }
}

TEST(Folding, KeepsHowKernelsAndSharedTransfersSlowEachOther) {
  for (const std::string schedule : {"chunked", "wave-group", "comm-sms"}) {
    const Query query = query_of("gemm-ar --system h100-sxm --m 8192 --n 8192 --k 8192 --schedule " + schedule);
    EXPECT_NEAR(time_of(query, false) / time_of(query, true), 1, 1e-7) << schedule;
  }
}

TEST(SimulationProperty, CollectivesEqualTheirClosedForms) {
  for_all([] {
    const std::string op =
        draw_one({"all-reduce", "all-gather", "reduce-scatter", "all-to-all", "broadcast", "reduce", "send-recv"});
    const std::string algorithm = draw_one(algorithm_names());
    // Across nodes, the ranks of the other algorithms do not stay in step.
    const bool in_steps = algorithm != "one-shot" && algorithm != "two-shot" &&
                          (op == "all-reduce" || op == "all-gather" || op == "reduce-scatter");
    const bool halves = algorithm == "halving-doubling";
    const int64_t on_node = halves ? 1 << draw(0, 3) : draw(1, 8);
    const int64_t ranks = on_node * (!in_steps ? 1 : halves ? 1 << draw(0, 2) : draw(1, 6));
    const bool memory_may_bind =
        ranks == on_node && !halves && op != "all-to-all" && op != "broadcast" && op != "reduce" && draw(0, 1) == 1;
    const std::string line = fmt::format(
        "{} --algorithm {} --ranks {} --ranks-per-node {} --bytes {} {} --set network.latency={}us --set {}", op,
        algorithm, ranks, on_node, 4 * ranks << draw(0, 24), draw_system(), draw(0, 40),
        memory_may_bind ? "link.bandwidth=8x" : "device.memory_bandwidth=8x");
    const Query query = query_of(line);
    const CollectiveCall call = *query.op->parts(query).collective;
    if (obstacle(*query.system, call, query.algorithm)) return;
    expect_same(collective_time(*query.system, call, query.algorithm), time_of(query), line);
  });
}

}  // namespace
}  // namespace fusesim::test
