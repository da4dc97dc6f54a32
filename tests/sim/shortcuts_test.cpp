// Each shortcut of the simulator, against the full simulation.

#include <fmt/core.h>

#include "fusesim/base/random.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/sim/study/tune.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

double last_end(const std::vector<engine::Span>& spans) {
  return spans.empty() ? 0 : std::ranges::max(spans, {}, &engine::Span::end).end;
}

TEST(BypassProperty, EveryActivityEndsWhenSimGridSaysItDoes) {
  for_all([] {
    const std::string line = draw_query();
    const Query query = query_of(line);
    engine::Plan plan = lower(query, *schedules_to_compare(query).back(), {.fold = draw(0, 1) == 1}).plan;
    const std::vector<engine::Span> quick = worker().run(plan);
    plan.header.solves_every_flow = true;
    const std::vector<engine::Span> full = worker().run(plan);
    const double tolerance = 1e-7 * last_end(full);
    for (size_t index = 0; index < full.size(); ++index) {
      if (std::abs(quick[index].end - full[index].end) > tolerance)
        expect(false,
               fmt::format("{}: activity {} ends at {}, not {}", line, index, quick[index].end, full[index].end));
    }
  });
}

TEST(Bypass, RestartsAFlowWhenAnotherOfItsResourcesFillsUp) {
  // Flows a and b share resource 0 at half a byte a second each. After 2 s, c comes to resource 1, which carries half a
  // byte a second. Then a and c get a quarter each, and b three quarters: b's last 3 bytes take 4 s, as does c's one.
  // By then a has sent 2 of its 4 bytes, and the rest take 4 s. Until 2 s, a's own rate leaves resource 1 just full.
  engine::Plan plan{.header = {.ranks = 3, .sms = 1}, .capacities = {1, 0.5}, .routes = {0, 1}};
  plan.lanes = {{0, 0}, {1, 1}, {2, 2}};
  plan.activities = {{.bytes = 4, .rate = 0.5, .route_size = 2},
                     {.bytes = 4, .rate = 1, .route_size = 1},
                     {.delay = 2, .bytes = 1, .rate = 1, .route_begin = 1, .route_size = 1}};
  const std::vector<engine::Span> spans = worker().run(plan);
  EXPECT_NEAR(spans[0].end, 10, 1e-9);
  EXPECT_NEAR(spans[1].end, 6, 1e-9);
  EXPECT_NEAR(spans[2].end, 6, 1e-9);
}

TEST(Worker, GivesTheSameBitsWhateverItsEngineRanBefore) {
  const auto plan_of = [](const std::string& line) {
    const Query query = query_of(line);
    return lower(query, *query.schedule).plan;
  };
  const engine::Plan contended = plan_of("ag-gemm --ranks 12 --m 1000 --n 8192 --k 8192 --schedule ring");
  const engine::Plan other = plan_of("gemm-rs --ranks 11 --m 2000 --n 8192 --k 8192 --schedule ring");
  const auto ends = [&] {
    std::vector<double> all;
    for (const engine::Span& span : worker().run(contended)) all.push_back(span.end);
    return all;
  };
  const std::vector<double> first = ends();
  // That is enough runs for the clock to be renewed.
  for (int run = 0; run < 150; ++run) {
    worker().run(other);
    ASSERT_EQ(ends(), first) << run;
  }
}

/// The time with merged steps over that with every step, which the checker's and the executors' programs have.
double merged_over_full(const std::string& line) {
  const Query query = query_of(line + " --algorithm ring");
  const Schedule merged = make_schedule(query, query.op->schedules.front());
  Schedule full = merged;
  full.program = [&](int rank, bool /*unused*/) { return merged.program(rank, true); };
  EXPECT_LT(merged.program(0, false).tasks.size(), full.program(0, false).tasks.size()) << line;
  return Simulation(*query.system, merged, {}, worker()).time() / Simulation(*query.system, full, {}, worker()).time();
}

TEST(LongRings, TakeTheirTimeWithEveryStepToOnePercent) {
  for (const char* system : {"ideal", "h100-sxm", "a800-sxm", "gb200-nvl72", "mi300x", "ascend-910b", "l40s"}) {
    for (const int64_t bytes_a_rank : {4, 4096, 65536, 262'144, 1'048'576, 16'777'216}) {
      const std::string line = fmt::format("all-gather --system {} --ranks 288 --bytes {}", system, 288 * bytes_a_rank);
      EXPECT_NEAR(merged_over_full(line), 1, 0.01) << line;
    }
  }
  for (const char* line :
       {"all-reduce --ranks 150 --bytes 10MB", "all-reduce --ranks 160 --bytes 80MiB --straggler 3:1.5",
        "reduce-scatter --ranks 4096 --bytes 1GiB"})
    EXPECT_NEAR(merged_over_full(line), 1, 0.01) << line;
}

TEST(LongRings, KeepEveryStepWhereTheirBlocksDiffer) {
  const Query query = query_of("ag-gemm --algorithm ring --ranks 200 --m 16 --n 8192 --k 262144");
  const Schedule schedule = make_schedule(query, query.op->schedules.front());
  EXPECT_EQ(schedule.program(0, false).tasks.size(), schedule.program(0, true).tasks.size());
}

TEST(BoundsOnEvenShares, LeadToTheWinnerOfAnExhaustiveSearch) {
  // One rank has 129 rows and the others 128, so that a tile of 128 is a trap.
  Catalog catalog;
  const Flags flags{{"system", "gb200-nvl72"}, {"ranks", "36"}, {"m", "4609"}, {"n", "9217"}, {"k", "8192"},
                    {"schedule", "comm-warps"}};
  const auto best = [&](bool exhaustive) {
    return tune("ag-gemm", flags, exhaustive, catalog, worker()).trials.front().time.value();
  };
  EXPECT_NEAR(best(false) / best(true), 1, 0.01);
}

TEST(AlikeLayers, TakeTheMeanTimeOfAllLayers) {
  // Each layer's experts are popular by a log-uniform law of its own width.
  constexpr int layers = 48;
  Random random(1);
  std::vector<std::string> rows;
  for (int layer = 0; layer < layers; ++layer) {
    const double width = 1 + 3 * random.share();
    std::vector<std::string> counts(128);
    for (std::string& count : counts) count = fmt::format("{:.0f}", 1000 * std::exp(width * random.share()));
    rows.push_back("[" + join(counts, ",") + "]");
  }
  const Scratch scratch;
  const std::string step =
      "model --config qwen3-30b-a3b --tp 1 --dp 16 --ep 16 --batch 1 --seq 2048 --schedule serial --routing " +
      scratch.write("routing.json", R"({"logical_count": [)" + join(rows, ",") + "]}");
  const auto serial_time = [](const std::string& line) { return predict_serial(query_of(line), worker()).first; };
  Seconds mean{};
  for (int layer = 0; layer < layers; ++layer) mean += serial_time(fmt::format("{} --layer {}", step, layer)) / layers;
  EXPECT_NEAR(serial_time(step) / mean, 1, 0.01);
  const auto layers_timed = [](const std::string& line) {
    return predict_line(line).schedules.front().sections.size() - 2;
  };
  EXPECT_LE(layers_timed(step), 6);
  // In decoding the active experts decide, which the loads do not tell.
  EXPECT_EQ(layers_timed(step + " --phase decode"), layers);
}

}  // namespace
}  // namespace fusesim::test
