#include <fmt/core.h>

#include "fusesim/sim/engine/lower_bound.hpp"
#include "fusesim/sim/predict/explain.hpp"
#include "fusesim/sim/study/curves.hpp"
#include "fusesim/sim/study/tune.hpp"
#include "fusesim/sim/study/values.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/tuning_problems.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

using testing::ElementsAre;

TEST(Values, ComeFromListsAndRanges) {
  EXPECT_THAT(expand_values("m", "256:2048:x2,3000,512"), ElementsAre("256", "512", "1024", "2048", "3000"));
  EXPECT_THAT(expand_values("chunks", "1:3"), ElementsAre("1", "2", "3"));
  const Scratch scratch;
  const std::string log = scratch.write("12:30:45:00.csv", "1");
  EXPECT_THAT(expand_values("routing", log), ElementsAre(log));
  EXPECT_THAT(expand_values("m", "100:340:x1.5"), ElementsAre("100", "150", "225", "338"));
  EXPECT_THAT(expand_values("bytes", "1KiB:3KiB:+1KiB"), ElementsAre("1024", "2048", "3072"));
  EXPECT_THAT(expand_values("link.bandwidth", "0.5x:2x:x2"), ElementsAre("0.5x", "1x", "2x"));
  EXPECT_THAT(expand_values("link.latency", "0us:2us:1us"), ElementsAre("0us", "1us", "2us"));
  EXPECT_THAT(expand_values("routing", "balanced,zipf:0:0.2:0.1"),
              ElementsAre("balanced", "zipf:0", "zipf:0.1", "zipf:0.2"));
  EXPECT_THAT(expand_values("straggler", "3:1.5,0:2"), ElementsAre("3:1.5", "0:2"));
  for (const char* bad : {"8:1", "1:8:x1", "0:8:x2", "1:8:0", "1,000", "1:1e9", ",", "a:b"})
    EXPECT_NE(error_of([&] { expand_values("m", bad); }), "no error") << bad;
}

TEST(Values, OfAShapeRangeOverEachSide) {
  EXPECT_THAT(expand_values("shape", "256:1024:x2x64"), ElementsAre("256x64", "512x64", "1024x64"));
  EXPECT_THAT(expand_values("shape", "256x64:1024x64:x2"), ElementsAre("256x64", "512x64", "1024x64"));
  EXPECT_THAT(expand_values("shape", "1:2x8:16:8,3x3"), ElementsAre("1x8", "1x16", "2x8", "2x16", "3x3"));
  EXPECT_EQ(magnitude_of("shape", "4x512"), 2048);
  for (const char* bad : {"8:1x4", "1:8:x1x4", "1:2xx4", "1:2:3:4x4", "1:2000x1:2000", "a:bx4"})
    EXPECT_NE(error_of([&] { expand_values("shape", bad); }), "no error") << bad;
}

TEST(Studies, ScaleWeaklyAndKeepTheirKeysInOrder) {
  Study study("all-reduce");
  study.replace({{"ranks", "2,4"}, {"bytes", "1KiB"}, {"set", "link.bandwidth=100 GB/s, 2x link.latency=1us"}});
  study.scale_weakly({"bytes"});
  Catalog catalog;
  ASSERT_EQ(study.points(), 4);
  EXPECT_EQ(
      study.flags_at(3, catalog),
      (Flags{
          {"system", "h100-sxm"}, {"ranks", "4"}, {"bytes", "4096"}, {"set", "link.bandwidth=2x link.latency=1us"}}));
  EXPECT_EQ(study.flags_at(0, catalog).at("set"), "link.bandwidth=100GB/s link.latency=1us");
}

TEST(Studies, FindWhereASpeedUpPassesOne) {
  Study study("ag-gemm");
  study.give("m", {"100,400,1600"});
  std::vector<Point> points;
  for (const double speedup : {0.8, 1.2, 1.5})
    points.push_back({points.size(), {}, {{.schedule = "ring", .speedup = speedup, .speedup_low = speedup - 0.3}}});
  const std::vector<BreakEven> found = find_break_evens(study, points);
  ASSERT_EQ(found.size(), 1);
  // 200 lies halfway from 100 to 400 on a log scale.
  EXPECT_EQ(found[0].text(), "ring starts to pay between m 100 and 400, at about 200; surely from 1600");
}

TEST(SimulationProperty, NoneBeatsItsLowerBoundAndItsCausesAddUp) {
  for_all([] {
    const std::string line = draw_query();
    const Query query = query_of(line);
    const Simulation simulation = simulate(query, *query.schedule, worker());
    expect(engine::lower_bound(lower(query, *query.schedule).plan) <= simulation.time() * (1 + 1e-7),
           line + " beats its bound");
    Seconds sum{};
    for (const Seconds part : simulation.path_causes().by_cause) sum += part;
    expect(abs(sum - simulation.time()) <= 1e-7 * sum, line + ": its causes do not add up");
  });
}

TEST(Folding, ReachesAHundredThousandRanks) {
  // A ring sends 2 (W - 1) blocks of 1000 bytes, each in 20 ns.
  const Prediction ring = predict(query_of("all-reduce --ranks 100000 --bytes 100MB --algorithm ring"), worker());
  EXPECT_NEAR(in_microseconds(ring.schedules[0].time), 2 * 99'999 * 0.02, 1e-3);
  EXPECT_EQ(ring.schedules[0].simulated_ranks, 1);
}

TEST(Folding, PadsSharesThatManyRanksDoNotDivide) {
  // 1,000,001 elements of 2 bytes give each of 1000 ranks up to 1001.
  const Prediction ring = predict(query_of("all-gather --ranks 1000 --bytes 2000002 --algorithm ring"), worker());
  EXPECT_NEAR(in_microseconds(ring.schedules[0].time), 999 * 2002 / 50e3, 1e-3);
  EXPECT_THAT(ring.warnings, testing::Contains(HasSubstr("largest share")));
  EXPECT_THAT(error_of([] { predict(query_of("all-reduce --ranks 8192 --bytes 1GiB --straggler 0:2"), worker()); }),
              AllOf(HasSubstr("the limit is"), HasSubstr("no straggler")));
}

// Four shards take 500 us each on the link, and their GEMMs 125 us.
constexpr const char* link_bound = "ag-gemm --ranks 4 --m 10000 --n 2000 --k 5000 --schedule tile-signal";

TEST(Explain, GivesThePathAndWhatEachResourceGains) {
  const Explanation found = explain(predict(query_of(link_bound), worker()), worker());
  EXPECT_NEAR(in_microseconds(found.path.by_cause[static_cast<size_t>(Bound::link)]), 1500, 1e-3);
  EXPECT_NEAR(in_microseconds(found.path.by_cause[static_cast<size_t>(Bound::compute)]), 125, 1e-3);
  EXPECT_EQ(found.sensitivities[0].resource, "link");
  EXPECT_NEAR(in_microseconds(found.sensitivities[0].time), 1500 / 1.1 + 125, 1e-3);
  EXPECT_NEAR(in_microseconds(found.sensitivities[1].time), 1500 + 125 / 1.1, 1e-3);
  EXPECT_EQ(found.sensitivities[2].gain, 0);
  ASSERT_EQ(found.keys.size(), 2);
  EXPECT_EQ(found.keys[0].key + "=" + found.keys[0].value, "link.bandwidth=55GB/s");
  EXPECT_NEAR(in_microseconds(found.keys[0].time), 1500 / 1.1 + 125, 1e-3);
  EXPECT_EQ(found.keys[1].key, "device.flops");
}

// A rank sends 75 MB, on 4 SMs that send 25 GB/s each: 100 GB/s together.
constexpr const char* on_four_sms =
    "all-gather --ranks 4 --bytes 100MB --algorithm one-shot --sms 4 --set device.sms=100,device.sm_bandwidth=25GB/s";

TEST(Explain, NamesAKeyThatIsNoResource) {
  const Query query = query_of(on_four_sms + std::string(",link.bandwidth=4x,link.latency=10us"));
  const Explanation found = explain(predict(query, worker()), worker());
  ASSERT_EQ(found.keys.size(), 2);
  EXPECT_EQ(found.keys[0].key, "device.sm_bandwidth");
  EXPECT_NEAR(in_microseconds(found.keys[0].time), 750 / 1.1 + 10, 1e-3);
  EXPECT_EQ(found.keys[1].key, "link.latency");
  EXPECT_NEAR(in_microseconds(found.keys[1].time), 750 + 10 / 1.1, 1e-3);
}

TEST(WhatIfs, NameTheKeyThatTakesOver) {
  const auto takeovers_at = [](const char* factor) {
    const Query query = query_of(fmt::format("{},link.bandwidth={}", on_four_sms, factor));
    return find_takeovers(query, predict(query, worker()), worker());
  };
  // The link has 50 GB/s, so the SMs take over at 2x.
  EXPECT_THAT(takeovers_at("1.2x"), testing::IsEmpty());
  for (const char* factor : {"2x", "4x"}) {
    const std::vector<Takeover> found = takeovers_at(factor);
    ASSERT_EQ(found.size(), 1) << factor;
    EXPECT_EQ(found[0].sentence(), "More link.bandwidth no longer pays: device.sm_bandwidth has taken over.");
    EXPECT_EQ(found[0].gain_left, 0);
  }
  // With SMs of 5 GB/s, they have bound all along.
  EXPECT_EQ(takeovers_at("2x,device.sm_bandwidth=5GB/s").at(0).by, "device.sm_bandwidth");
}

TEST(Tune, ComesWithinAPercentOfExhaustiveSearchWithAFifthOfTheSimulations) {
  Catalog catalog;
  for (const Flags& problem : tuning_problems(12)) {
    Flags flags = problem;
    const std::string op = flags.extract("op").mapped();
    const Tuning quick = tune(op, flags, false, catalog, worker());
    const Tuning full = tune(op, flags, true, catalog, worker());
    EXPECT_LE(*quick.trials[0].time, 1.01 * *full.trials[0].time) << testing::PrintToString(problem);
    EXPECT_LE(5 * quick.simulations, full.simulations);
    EXPECT_LE(quick.floor, *full.trials[0].time * (1 + 1e-7));
  }
}

TEST(Tune, FindsWhatFlagsCanReach) {
  Catalog catalog;
  const auto expect_reached = [&](const std::string& op, Flags flags, Flags by_hand) {
    const Seconds tuned = tune(op, flags, false, catalog, worker()).trials[0].time.value();
    flags.merge(by_hand);
    const Query query = parse_query(op, flags, catalog);
    EXPECT_LE(tuned, 1.01 * predict_time(query, *query.schedule, worker())) << testing::PrintToString(flags);
  };
  expect_reached("ag-gemm",
                 {{"system", "ascend-910b"}, {"m", "256"}, {"n", "1024"}, {"k", "1024"}, {"schedule", "row-tile"}},
                 {{"tile", "32x256"}});
  expect_reached("gemm-rs", {{"m", "32"}, {"n", "8192"}, {"k", "8192"}, {"schedule", "epilogue"}}, {{"tile", "32x64"}});
  expect_reached("gemm-ar", {{"m", "64"}, {"n", "4096"}, {"k", "4096"}, {"schedule", "chunked"}},
                 {{"algorithm", "multimem"}, {"chunks", "1"}});
}

TEST(Tune, CarriesTheWarningsOfItsWinner) {
  Catalog catalog;
  Flags flags{{"system", "ascend-910b"}, {"m", "256"}, {"n", "1024"}, {"k", "1024"}, {"set", "network.latency=1us"}};
  const Tuning tuning = tune("gemm-rs", flags, false, catalog, worker());
  flags.insert(tuning.trials[0].knobs.begin(), tuning.trials[0].knobs.end());
  flags["schedule"] = tuning.trials[0].kind->name;
  EXPECT_EQ(tuning.prediction.warnings, predict(parse_query("gemm-rs", flags, catalog), worker()).warnings);
  EXPECT_THAT(tuning.prediction.warnings, testing::Contains(HasSubstr("has no effect")));
}

TEST(Tune, NamesTheWinnerAsItsLibraryDoes) {
  Catalog catalog;
  const Tuning tuning = tune("gemm-ar",
                             {{"m", "4096"},
                              {"n", "4096"},
                              {"k", "8192"},
                              {"schedule", "wave-group"},
                              {"tile", "128x256"},
                              {"wave-groups", "1+3"},
                              {"sms", "16"}},
                             false, catalog, worker());
  // 32 x 16 tiles on 130 SMs are four waves.
  EXPECT_EQ(tuning.in_library, "FlashOverlap: BM=128, BN=256, cSeg=[130, 382], and NCCL_MAX_CTAS=16");
}

}  // namespace
}  // namespace fusesim::test
