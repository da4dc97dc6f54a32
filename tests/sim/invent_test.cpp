#include "fusesim/sim/invent/invent.hpp"

#include "fusesim/base/random.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/check/check.hpp"
#include "fusesim/sim/invent/batches.hpp"
#include "fusesim/sim/invent/draws.hpp"
#include "fusesim/sim/invent/pseudocode.hpp"
#include "fusesim/sim/invent/search.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {
namespace inventing {

using invent::Carrier;
using invent::Design;
using invent::Order;
using invent::Route;
using testing::ElementsAre;

Invention invention_for(const std::string& op, Flags flags) {
  Catalog catalog;
  flags.emplace("system", "ideal");
  return invent_schedule(op, flags, /*exhaustive=*/false, catalog, worker());
}

Flags shape(int ranks, int m, int n, int k, const std::string& settings = "") {
  Flags flags{
      {"ranks", std::to_string(ranks)}, {"m", std::to_string(m)}, {"n", std::to_string(n)}, {"k", std::to_string(k)}};
  if (!settings.empty()) flags["set"] = settings;
  return flags;
}

double winning_time(const Invention& invention) {
  return in_microseconds(invention.wins ? invention.best.value().result.time
                                        : invention.shipped.prediction.schedules.back().time);
}

void expect_near_the_best(const std::string& op, const Flags& flags, double best) {
  const double time = winning_time(invention_for(op, flags));
  EXPECT_GE(time, best * (1 - 1e-6));
  EXPECT_LE(time, best * 1.02);
}

/// Only the copy engine is of any use, and each copy holds it for 10 us before its first byte.
std::string only_copies_with_a_startup() {
  std::string settings = "transfer.copy_engine.startup=10us";
  for (const std::string mover : mover_names) {
    if (mover != "copy_engine") settings += fmt::format(" transfer.{}.efficiency=0.001", mover);
  }
  return settings;
}

// `ideal` multiplies 100 MFLOP and sends 50 kB in a microsecond, and an element has two bytes.

TEST(Invent, ReachesTheGemmWhereThatIsTheLonger) {
  // A rank multiplies 4000 x 10000 x 5000 in 4000 us. Its own rows take 1000 us, and all others arrive in 600 us.
  expect_near_the_best("ag-gemm", shape(4, 4000, 40000, 5000), 4000);
}

TEST(Invent, ReachesTheLinkWhereThatIsTheLonger) {
  // A rank must receive 2000 x 5000 elements, in 400 us. The GEMM takes 200 us.
  expect_near_the_best("ag-gemm", shape(2, 4000, 1000, 5000), 400);
}

TEST(Invent, HidesAllOfAReductionThatIsAsLongAsItsGemm) {
  // A rank multiplies 4000 x 5000 x 1000 in 400 us. It sends half of the result in 400 us too, so its link must be busy
  // from the start: the first chunk must be tiny, and the rank's own rows must come last.
  const Invention invention = invention_for("gemm-rs", shape(2, 4000, 5000, 2000));
  EXPECT_THAT(winning_time(invention), AllOf(testing::Ge(400), testing::Le(408)));
  EXPECT_EQ(invention.best.value().chunks.back(), 2000);
}

TEST(Invent, HidesAllOfAnAllReduceBehindALongerGemm) {
  // The GEMM of 4000 x 5000 x 4000 takes 1600 us, and the exchange of its result 800 us. With ever smaller last chunks
  // the exchange ends with the GEMM.
  expect_near_the_best("gemm-ar", shape(2, 4000, 5000, 8000), 1600);
}

TEST(Invent, FindsShrinkingChunksWhereEqualOnesLose) {
  // The peer's shard takes 400 us to copy and 200 us to multiply. With n chunks whose GEMMs take x(i), the time is
  // 10 n + 400 + x(n) if each GEMM ends as the next chunk lands: x(i) = 10 + 2 x(i+1). Their sum is 200, so
  // (2^n - 1) (x(n) + 10) = 200 + 10 n. Three chunks give 452.9, four give x(4) = 6 and 446, and five at least 450.
  // Equal chunks give 10 n + 400 + 200 / n, which is 490 at best.
  const Invention invention = invention_for("ag-gemm", shape(2, 4000, 2000, 5000, only_copies_with_a_startup()));
  EXPECT_NEAR(in_microseconds(invention.shipped.prediction.schedules.back().time), 490, 1e-3);
  EXPECT_THAT(winning_time(invention), AllOf(testing::Ge(446), testing::Le(446 * 1.02)));
  const std::vector<int64_t>& chunks = invention.best.value().chunks;
  EXPECT_EQ(std::ranges::adjacent_find(chunks, std::less_equal()), chunks.end());
  EXPECT_THAT(invention.best.value().reasons, testing::Contains(testing::Field(&Reason::decision, "shrinking chunks")));
}

TEST(Invent, FindsTheSameChunksBackwardsForAReduction) {
  // This is the last case with time running backwards: the peer's rows take 200 us to multiply and 400 us to copy.
  expect_near_the_best("gemm-rs", shape(2, 4000, 5000, 2000, only_copies_with_a_startup()), 446);
}

TEST(Invent, KeepsTheShippedScheduleWhenNothingIsLeftToGain) {
  const Invention invention = invention_for("ag-gemm", shape(4, 4000, 40000, 5000));
  EXPECT_FALSE(invention.wins);
  EXPECT_TRUE(std::holds_alternative<own::Shipped>(invention.winner().steps(3).at(0).work));
}

TEST(Invent, RefusesAGainThatTheConstantsDoNotBearOut) {
  // This design's library GEMMs are predicted to beat a fused kernel's, by less than such a kernel's speed is known to.
  Flags flags = shape(4, 4096, 6144, 4096);
  flags["system"] = "h100-sxm";
  const Invention drawn = invention_for("ag-gemm", flags);
  const InventedGain gain = drawn.best.value().gain;
  EXPECT_LT(gain.low, gain.expected);
  EXPECT_EQ(drawn.wins, gain.low >= least_sure_gain);

  flags["set"] = "model.exact=yes";
  const Invention exact = invention_for("ag-gemm", flags);
  EXPECT_TRUE(exact.wins);
  EXPECT_DOUBLE_EQ(exact.best.value().gain.low, exact.best.value().gain.expected);
}

TEST(Invent, DrawsEachConstantEvenlyOverItsSpread) {
  // 80% of the draws lie within a factor of 1.5 of the barrier's time, so a tenth lie beyond on each side.
  const Query query = query_of("gemm-rs --system h100-sxm --m 4096 --n 4096 --k 4096");
  const std::vector<Query> draws = invent::draws_of(query, 30);
  const auto beyond = [&](double factor) {
    return std::ranges::count_if(draws, [&](const Query& draw) {
      return draw.system->overlap.barrier > query.system->overlap.barrier * factor;
    });
  };
  EXPECT_EQ(beyond(1.5), 3);
  EXPECT_EQ(beyond(1), 15);
  EXPECT_EQ(beyond(1 / 1.5), 27);
}

TEST(Invent, RestatesShippedSchedulesInTheirOwnTime) {
  const std::string gather = "ag-gemm --m 4096 --n 14336 --k 4096 --system h100-sxm";
  const std::string scatter = "gemm-rs --m 4096 --n 8192 --k 14336 --system h100-sxm";
  const std::string reduce = "gemm-ar --m 4096 --n 8192 --k 14336 --system h100-sxm";
  const Design pulled{
      .route = Route::pull, .carrier = Carrier::copy_engine, .persistent = true, .order = Order::by_peer};
  const Design pushed{
      .route = Route::push, .carrier = Carrier::copy_engine, .persistent = true, .order = Order::by_peer};
  const Design multicast{.route = Route::multicast,
                         .carrier = Carrier::sms,
                         .sms = 8,
                         .two_levels = true,
                         .persistent = true,
                         .order = Order::by_node,
                         .own_rows_apart = true,
                         .chunks = 2};
  const Design added{.route = Route::add,
                     .carrier = Carrier::warps,
                     .persistent = true,
                     .order = Order::by_peer,
                     .by_columns = true,
                     .chunks = 8};
  const Design in_kernel{
      .carrier = Carrier::warps, .two_levels = true, .persistent = true, .by_columns = true, .chunks = 4};
  const std::vector<std::pair<std::string, Design>> cases{
      {gather + " --schedule serial", {}},
      {gather + " --schedule chunked", {.chunks = 4}},
      {gather + " --schedule tile-signal", pulled},
      {gather + " --schedule tile-signal --ranks 16", pulled},
      {gather + " --schedule comm-sms --chunks 2", multicast},
      {gather + " --schedule comm-sms --chunks 2 --ranks 16", multicast},
      {scatter + " --schedule chunked", {.chunks = 4}},
      {scatter + " --schedule tile-signal", pushed},
      {scatter + " --schedule tile-signal --ranks 16", pushed},
      {scatter + " --schedule epilogue", added},
      {scatter + " --schedule comm-warps --chunks 4", in_kernel},
      {scatter + " --schedule comm-warps --chunks 4 --ranks 16", in_kernel},
      {reduce + " --schedule chunked", {.chunks = 4}},
      {reduce + " --schedule comm-warps --chunks 4", in_kernel},
      {reduce + " --schedule comm-warps --chunks 4 --ranks 16", in_kernel},
      {reduce + " --schedule comm-warps --chunks 4 --launch eager", in_kernel}};
  for (const auto& [line, design] : cases) {
    Query query = query_of(line);
    const Seconds shipped = simulate(query, *query.schedule, worker()).time();
    const invent::Space space(query, {});
    EXPECT_NEAR(invent::Search(space, worker()).time_of(space.settled(design)) / shipped, 1, 0.03) << line;
  }
}

TEST(Invent, HoldsARingWhoseCopiesNeedNotQueueBehindGemms) {
  // PyTorch's ring has its copies and barriers on the GEMMs' streams. That costs nothing only on `ideal`.
  const Design ring{.route = Route::pull, .carrier = Carrier::copy_engine, .gemm_streams = 2, .order = Order::by_peer};
  const auto ratio = [&](const std::string& line) {
    const Query query = query_of(line + " --schedule ring");
    const invent::Space space(query, {});
    return invent::Search(space, worker()).time_of(space.settled(ring)) /
           simulate(query, *query.schedule, worker()).time();
  };
  for (const std::string line : {"ag-gemm --m 4096 --n 57344 --k 4096", "gemm-rs --m 4096 --n 8192 --k 57344"}) {
    EXPECT_NEAR(ratio(line + " --system ideal"), 1, 1e-6) << line;
    EXPECT_LE(ratio(line + " --system h100-sxm"), 1.03) << line;
  }
}

TEST(Invent, EveryDesignPassesCheck) {
  Random random(1);
  const auto one_of = [&](const auto& choices) { return choices[random.bits() % choices.size()]; };
  const std::vector<std::string> machines{"h100-sxm --ranks 3",
                                          "h100-sxm --ranks 6 --ranks-per-node 2",
                                          "h100-sxm --ranks 6 --ranks-per-node 3",
                                          "h100-sxm --ranks 5 --ranks-per-node 3",
                                          "h100-sxm --ranks 3 --ranks-per-node 1",
                                          "mi300x --ranks 4",
                                          "ideal --ranks 2"};
  int proven = 0;
  for (int trial = 0; trial < 400; ++trial) {
    const std::string line =
        fmt::format("{} --system {} --m {} --n 600 --k 96", one_of(std::array{"ag-gemm", "gemm-rs", "gemm-ar"}),
                    one_of(machines), one_of(std::array{4, 96, 101}));
    const invent::Space space(query_of(line), {"64x64"});
    Design design;
    for (const invent::Decision& decision : space.decisions()) {
      std::vector<Design> designs = decision.alternatives(design);
      designs.push_back(design);
      design = one_of(designs);
    }
    design = space.settled(design);
    std::string text = line;
    for (const invent::Decision& decision : space.decisions())
      text += fmt::format("; {} {}", decision.name, decision.value(design));
    EXPECT_EQ(space.settled(design), design) << text;
    const std::string error =
        error_of([&] { invent::Search(space, worker()).schedule_of(design).prove(space.query()); });
    proven += error == "no error" ? 1 : 0;
    EXPECT_THAT(error, testing::AnyOf("no error", HasSubstr("there is no stream"))) << text;
  }
  EXPECT_GT(proven, 380);
}

TEST(Invent, CutsRampsAtWholeGranules) {
  // The weights are 1/4, 1/2, 1, 1 and 1/2, which is 1, 2, 4, 4 and 2 of 13 granules. The last granule is short.
  EXPECT_THAT(invent::cut(125, 10, 2, 2, 1, 2),
              ElementsAre(Range{0, 10}, Range{10, 30}, Range{30, 70}, Range{70, 110}, Range{110, 125}));
  EXPECT_THAT(invent::cut(20, 10, 0, 8, 0, 2), ElementsAre(Range{0, 10}, Range{10, 20}));
}

TEST(Invent, WritesRepeatedStepsAsLoops) {
  std::vector<own::Step> steps;
  for (const std::string& label : split("a b c c b c c d", " ")) steps.push_back({own::Barrier{}, 0, label});
  for (const int stream : {1, 2}) steps.push_back({own::Barrier{}, stream, "e"});
  EXPECT_THAT(invent::pseudocode_of(steps), ElementsAre("stream 0:", "  a", "  2 times:", "    b", "    2 times: c",
                                                        "  d", "streams 1 to 2:", "  e"));
}

TEST(Invent, NamesWhatItDoesNotSearch) {
  const auto error = [](const std::string& op, Flags flags, const Flags& more) {
    flags.insert(more.begin(), more.end());
    return error_of([&] { invention_for(op, flags); });
  };
  EXPECT_THAT(error("ar-norm", {}, {}), HasSubstr("ag-gemm, gemm-rs and gemm-ar"));
  EXPECT_THAT(error("gemm-rs", shape(2, 8, 8, 8), {{"chunks", "2"}}), HasSubstr("--chunks: --invent chooses this"));
  EXPECT_THAT(error("gemm-rs", shape(128, 128, 8, 128), {}), HasSubstr("2 to 72 ranks, not 128"));
}

}  // namespace inventing
}  // namespace
}  // namespace fusesim::test
