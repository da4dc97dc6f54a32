#include "fusesim/sim/study/inverse.hpp"

#include <fmt/core.h>

#include "fusesim/base/text.hpp"
#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/sim/study/point.hpp"
#include "fusesim/sim/study/reading.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

/// `line` is an op and its flags. The system is `ideal` unless it names another.
Threshold least_of(const std::string& line, const std::string& knob, const std::string& goal) {
  const std::vector<std::string> words = split(line, " ");
  Flags flags{{"system", "ideal"}};
  for (size_t at = 1; at + 1 < words.size(); at += 2) flags[words[at].substr(2)] = words[at + 1];
  const Op& op = find_op(words[0]);
  Catalog catalog;
  return find_least(op, flags, parse_inverse_question(op, knob, goal), catalog, worker());
}

/// The search stops within a thousandth of the value.
void expect_least(const Threshold& least, double by_hand) {
  EXPECT_EQ(least.outcome, Threshold::Outcome::found);
  EXPECT_NEAR(least.value / by_hand, 1, 1.5e-3) << least.value << " for " << by_hand;
}

// Each of three shards has 25 MB, and each of four GEMMs takes 125 us. While the link binds, the time is that of the
// three shards and one GEMM.
constexpr const char* four_shards = "ag-gemm --ranks 4 --m 10000 --n 2000 --k 5000 --schedule tile-signal";

TEST(Inverse, FindsTheLeastBandwidthThatHidesAShare) {
  // Overlap saves three GEMMs. That is 75% of three shards at 150 GB/s.
  expect_least(least_of(four_shards, "link.bandwidth", "hidden=75%"), 150e9);
  EXPECT_FALSE(least_of(four_shards, "link.bandwidth", "speedup=3").is_met());
}

TEST(Inverse, TakesAnyFigureAsItsGoal) {
  expect_least(least_of(four_shards, "link.bandwidth", "time=1ms"), 75e6 / (1000e-6 - 125e-6));
  // The GEMMs take 500 us at the peak. They are 80% of 625 us, and 95% of 526 us.
  expect_least(least_of(four_shards, "link.bandwidth", "mfu=80%"), 75e6 / (625e-6 - 125e-6));
  expect_least(least_of(four_shards, "link.bandwidth", "exposed=5%"), 75e6 / (500e-6 / 0.95 - 125e-6));
}

TEST(Inverse, GivesTheMostWhereLessIsBetter) {
  // Three steps of a ring take 500 us and a latency each.
  const std::string ring = "all-gather --ranks 4 --algorithm ring";
  const Threshold latency = least_of(ring + " --bytes 100MB", "link.latency", "time=1530us");
  expect_least(latency, 10e-6);
  EXPECT_TRUE(latency.is_the_most);
  EXPECT_FALSE(latency.is_lost_again);
  expect_least(least_of(ring, "bytes", "time=1500us"), 100e6);
}

TEST(Inverse, GivesTheMostWhereTheFigureWorsensAsTheKnobGrows) {
  // On W ranks the GEMM takes 2000 us / W and the gather 2000 us (W - 1) / W, so that (W - 1) / W is exposed.
  const std::string serial = "ag-gemm --m 10000 --n 2000 --k 5000 --schedule serial";
  for (const char* goal : {"exposed=81%", "mfu=19%"}) {
    const Threshold ranks = least_of(serial, "ranks", goal);
    EXPECT_EQ(ranks.value, 5) << goal;
    EXPECT_THAT(ranks.sentence({"ranks", Goal::parse(goal)}), AllOf(HasSubstr("up to ranks 5"), HasSubstr("the most")));
  }
  // On four ranks the GEMM takes as long as the gather's 1500 us at a third of 100 TFLOP/s.
  const Threshold flops = least_of(serial + " --ranks 4", "device.flops", "exposed=50%");
  expect_least(flops, 100e12 / 3);
  EXPECT_TRUE(flops.is_the_most);
}

TEST(Inverse, SaysWhereMemoryEndsTheSearch) {
  // The three matrices take 2 (1000 M + 1000 x 1000 + 1000 M) bytes, which is 100 MB at M = 24500.
  const std::string gemm = "gemm --n 1000 --k 1000 --set device.memory_size=100MB";
  const Threshold most = least_of(gemm, "m", "time=1s");
  expect_least(most, 24500);
  EXPECT_EQ(most.binding_key, "device.memory_size");
  EXPECT_THAT(most.sentence({"m", Goal::parse("time=1s")}), HasSubstr("memory is the limit: larger values do not fit"));
  // 200 us are 10000 rows, which fit.
  EXPECT_FALSE(least_of(gemm, "m", "time=200us").ends_at_memory);

  const Threshold never = least_of(gemm + " --system h100-sxm", "m", "mfu=100%");
  EXPECT_FALSE(never.is_met());
  EXPECT_TRUE(never.ends_at_memory);
  // The weights take 141 GB, and a device has 80.
  const Threshold tp =
      least_of("model --system h100-sxm --config llama-3.1-70b --batch 1 --seq 16 --schedule serial", "tp", "time=1s");
  EXPECT_EQ(tp.value, 2);
  EXPECT_TRUE(tp.ends_at_memory);
}

TEST(Inverse, HasTheIntervalAtWhoseEndsThoseOfThePredictionMeetTheGoal) {
  const std::string line = "all-gather --system h100-sxm --algorithm ring";
  const auto at = [&](const char* flags, std::optional<double> value) {
    return predict(query_of(fmt::format(fmt::runtime(line + " " + flags), value.value())), worker()).schedules[0];
  };
  // The ends are searched to 1%.
  const auto [slow, fast] = least_of(line + " --bytes 1GB", "link.bandwidth", "time=10ms").interval.value();
  EXPECT_NEAR(at("--bytes 1GB --set link.bandwidth={:.0f}B/s", slow).low.count(), 9.95e-3, 0.051e-3);
  EXPECT_NEAR(at("--bytes 1GB --set link.bandwidth={:.0f}B/s", fast).high.count(), 9.95e-3, 0.051e-3);
  const auto [small, large] = least_of(line, "bytes", "time=10ms").interval.value();
  EXPECT_NEAR(at("--bytes {:.0f}", small).high.count(), 9.95e-3, 0.051e-3);
  EXPECT_NEAR(at("--bytes {:.0f}", large).low.count(), 9.95e-3, 0.051e-3);

  // No link makes it sure that the time stays within 2% of what the fastest gives.
  const double best = in_microseconds(at("--bytes 1GB --set link.bandwidth={:.0f}B/s", 100e12).time);
  const Threshold close = least_of(line + " --bytes 1GB", "link.bandwidth", fmt::format("time={}us", 1.02 * best));
  EXPECT_LT(close.interval.value().low.value(), close.value);
  EXPECT_FALSE(close.interval.value().high);
  const Point point{.least = close};
  EXPECT_EQ(unpack(pack(point)).value().least.value().interval.value().low, close.interval.value().low);
  EXPECT_EQ(pack(unpack(pack(point)).value()), pack(point));
}

TEST(ExposedShare, TakesTheWiderOfTwoDoubts) {
  // Half of 100 us is exposed. That becomes 25 or 100 us beside the 50 of computation.
  const Reading serial = exposed_reading(0.5, {100, 50, 200}, {1, 1, 1});
  EXPECT_DOUBLE_EQ(serial.low, 25.0 / 75);
  EXPECT_DOUBLE_EQ(serial.high, 100.0 / 150);
  // At these speed-ups the time is 80 or 125 us.
  const Reading overlapped = exposed_reading(0.5, {100, 99, 101}, {2, 1.6, 2.5});
  EXPECT_DOUBLE_EQ(overlapped.low, 30.0 / 80);
  EXPECT_DOUBLE_EQ(overlapped.high, 75.0 / 125);
}

TEST(Inverse, SearchesWholeNumbers) {
  // A ring that leaves its domain crosses a network that is a thousand times slower, so all 12 ranks must share one.
  const std::string ring = "all-gather --ranks 12 --bytes 12MB --algorithm ring --set network.bandwidth=50MB/s";
  EXPECT_EQ(least_of(ring, "link.ranks", "time=221us").value, 12);
  // An SM sends 4 GB/s, and 11 MB in 250 us need 44 GB/s.
  const std::string direct = "all-gather --ranks 12 --bytes 12MB --algorithm one-shot";
  EXPECT_EQ(least_of(direct + " --set device.sms=100,device.sm_bandwidth=4GB/s", "sms", "time=251us").value, 11);
  // With no time for the link, 16 ranks take 4915 TFLOP / 1600 TFLOP/s, and no count from 9 to 15 divides the heads.
  EXPECT_EQ(least_of("model --config llama-3.1-70b --batch 4 --seq 8192 --schedule serial --set link.bandwidth=1e6x",
                     "tp", "time=5s")
                .value,
            16);
}

TEST(Inverse, NamesTheKeyThatBindsWhereTheGoalIsOutOfReach) {
  // From 200 GB/s on, a shard arrives before the GEMM on the last one ends.
  const Threshold least = least_of(four_shards, "link.bandwidth", "time=400us");
  EXPECT_FALSE(least.is_met());
  EXPECT_EQ(least.value, 200e9);
  EXPECT_NEAR(least.reached, 500, 1e-3);
  EXPECT_EQ(least.binding_key, "device.flops");
}

TEST(Inverse, SearchesUpToTheSizeThatStillFits) {
  // A batch of 512 fits and one of 1024 does not. The throughput of 640 lies between them.
  const std::string step = "model --system h100-sxm --config llama-3.1-70b --phase decode --seq 2048 --schedule serial";
  const Query query = query_of(step + " --batch 640");
  const double tokens = query.op->job(query).throughput(predict_time(query, query.op->schedules.front(), worker()));
  const Threshold least = least_of(step, "batch", fmt::format("tokens={:.0f}", std::floor(tokens)));
  EXPECT_TRUE(least.is_met());
  EXPECT_LE(least.value, 640);
}

TEST(Inverse, NeedsNoMoreBandwidthForAnyScheduleThanForOne) {
  const std::string op = "gemm-rs --system h100-sxm --m 8192 --n 8192 --k 28672";
  EXPECT_LE(least_of(op, "link.bandwidth", "exposed=5%").value,
            1.002 * least_of(op + " --schedule tile-signal", "link.bandwidth", "exposed=5%").value);
}

TEST(Inverse, RefusesWhatItCannotAsk) {
  const auto error_for = [](const char* knob, const char* goal) {
    return error_of([&] { least_of(four_shards, knob, goal); });
  };
  for (const char* goal : {"exposed=5", "exposed<5%", "exposed>=5%", "mfu=0", "time=5", "time=0us", "tokens=5", "fast"})
    EXPECT_THAT(error_for("m", goal), HasSubstr("--goal")) << goal;
  EXPECT_THAT(error_for("link.multimem", "pays"), HasSubstr("is a choice"));
  EXPECT_THAT(error_of([] { least_of("all-reduce --bytes 1MB", "link.ranks", "time=1ms"); }), HasSubstr("--ranks"));
  EXPECT_THAT(error_for("device.sms", "pays"), HasSubstr("device.flops"));
  EXPECT_THAT(error_for("dtype", "pays"), HasSubstr("--least"));
}

TEST(Inverse, FindsTheFewestTokensAtWhichFusionPays) {
  const std::string line = "ag-gemm --system h100-sxm --n 57344 --k 8192 --schedule ring";
  const Threshold least = least_of(line, "tokens", "pays");
  const auto speedup_at = [&](double m) {
    return predict(query_of(fmt::format("{} --m {}", line, m)), worker()).schedules[1].speedup;
  };
  EXPECT_GT(speedup_at(least.value), 1);
  EXPECT_LE(speedup_at(least.value - 8), 1);
}

/// The points of a serial step on `ideal`, each at the least link.bandwidth that meets the goal.
std::vector<Point> curve_of(Flags flags, const char* goal) {
  Study study("model");
  flags.insert({{"system", "ideal"}, {"schedule", "serial"}});
  study.replace(flags);
  study.ask(parse_inverse_question(*study.op, "link.bandwidth", goal));
  Catalog catalog;
  std::vector<Point> points(study.points());
  for (size_t number = 0; number < points.size(); ++number) points[number] = evaluate(study, number, catalog, worker());
  return points;
}

// A serial step exposes all of its bytes. They take 5% of the time where they take a 19th as long as the FLOPs do.
double bandwidth_for_a_twentieth(double bytes, double flops) { return 19 * bytes / (flops / 100e12); }

TEST(LeastInASweep, OfLlamasPrefillIsAsDerivedByHand) {
  const Flags flags{{"config", "llama-3.1-70b"}, {"tp", "8,16,32,64"}, {"batch", "4"}, {"seq", "8192"}};
  const std::vector<Point> points = curve_of(flags, "exposed=5%");
  const std::vector<Point> for_tokens = curve_of(flags, "tokens=400");
  ASSERT_EQ(points.size(), 4);
  constexpr double tokens = 4 * 8192;
  constexpr double hidden = 8192;
  for (const Point& point : points) {
    const double ranks = 8 << point.number;
    // The embedding and two products in each of 80 layers end in an all-reduce, whose ring sends 2 (W - 1) / W of it.
    const double bytes = 161 * 2 * (ranks - 1) / ranks * tokens * hidden * 2;
    // A rank has its share of Q, O and the MLP, and one whole head of K and V. Causal attention sees half the keys.
    const double weights = (2 * hidden * hidden + 3 * hidden * 28672) / ranks + 2 * hidden * 128;
    const double flops = 80 * tokens * (2 * weights + 4 * (hidden / ranks) * 8192 / 2);
    expect_least(point.least.value(), bandwidth_for_a_twentieth(bytes, flops));
    EXPECT_NEAR(point.rows.at(0).exposed_share(), 0.05, 1e-4);
    expect_least(for_tokens[point.number].least.value(), bytes / (tokens / 400 / ranks - flops / 100e12));
  }
}

TEST(LeastInASweep, OfDeepSeeksDecodingIsAsDerivedByHand) {
  const std::vector<Point> points = curve_of({{"config", "deepseek-v3"},
                                              {"phase", "decode"},
                                              {"tp", "1"},
                                              {"ep", "8,16,32,64"},
                                              {"batch", "128"},
                                              {"seq", "4096"},
                                              {"routing", "balanced"},
                                              {"dispatch", "all-to-all"}},
                                             "exposed=5%");
  ASSERT_EQ(points.size(), 4);
  constexpr double hidden = 7168;
  // A token passes 61 layers of latent attention, 3 dense MLPs, 58 routers with 9 experts each, and the head.
  constexpr double attention = hidden * (1536 + 576 + 128 * 128) + 1536 * 128 * 192 + 512 * 128 * 256;
  constexpr double weights = 61 * attention + hidden * (3 * 3 * 18432 + 58 * (256 + 9 * 3 * 2048) + 129280);
  // Each of 128 heads scores 576 numbers of each of 4096 keys, and sums 512.
  constexpr double flops = 128 * 2 * (weights + 61.0 * 128 * 4096 * (576 + 512));
  for (const Point& point : points) {
    const double ranks = 8 << point.number;
    // Each of a token's 8 copies leaves in fp8 and comes back in bf16. A dispatch's scales are not simulated.
    const double bytes = 58 * 128 * 8 * (ranks - 1) / ranks * (hidden + 2 * hidden);
    expect_least(point.least.value(), bandwidth_for_a_twentieth(bytes, flops));
    EXPECT_NEAR(point.mfu(point.rows.at(0)), 0.95, 1e-3);
    EXPECT_EQ(pack(unpack(pack(point)).value()), pack(point));
  }
}

}  // namespace
}  // namespace fusesim::test
