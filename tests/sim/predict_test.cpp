#include "fusesim/sim/predict/predict.hpp"

#include <utility>

#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"
#include "fusesim/traces/overlap.hpp"

namespace fusesim::test {
namespace {

using testing::Contains;
using testing::IsEmpty;

TEST(Predict, MeetsHandDerivedTimesOnIdeal) {
  // With 4 ranks and M = N = K = 10,000: the GEMM is 5000 us a rank, and a 50 MB shard of 200 MB takes 1000 us.
  const std::string cube = " --ranks 4 --m 10000 --n 10000 --k 10000 --schedule ";
  const std::vector<std::pair<std::string, double>> cases{
      {"all-reduce --ranks 4 --bytes 200MB --algorithm ring", 6000},       // 2 x 3 shards
      {"all-reduce --ranks 4 --bytes 200MB --algorithm one-shot", 12000},  // 3 whole buffers
      {"all-reduce --ranks 4 --bytes 200MB --algorithm two-shot --set link.latency=1us", 6002},
      {"all-reduce --ranks 4 --bytes 200MB --algorithm multimem", 5000},  // 4 shards to the switch, and one more back
      {"all-to-all --ranks 4 --bytes 200MB --set link.latency=1us", 3001},
      {"broadcast --ranks 4 --bytes 200MB --set link.latency=1us", 4003},  // a chain of 3 hops, the bytes once
      {"reduce --ranks 4 --bytes 200MB --algorithm one-shot", 12000},
      {"send-recv --bytes 200MB", 4000},
      {"all-gather --ranks 3 --bytes 100001 --dtype int8", 2 * 33334 / 50e3},  // the largest block makes 2 hops
      {"all-gather --ranks 4 --ranks-per-node 2 --bytes 200MB --set network.bandwidth=10GB/s", 7500},  // 2 NICs
      {"all-to-all --ranks 16 --ranks-per-node 8 --bytes 800MB --set link.bandwidth=10x", 8 * 1000},   // beside 7 x 100
      {"ag-gemm" + cube + "serial", 3000 + 5000},
      {"ag-gemm" + cube + "chunked --chunks 4", 750 + 5000},
      {"ag-gemm" + cube + "ring", 5000},
      {"ag-gemm" + cube + "tile-signal", 5000},
      {"ag-gemm" + cube + "comm-sms --set link.bandwidth=0.5x --set link.multimem=no", 6000 + 1250},
      // A multicast also returns to its sender, so four shards come in. The last chunk is 3 x 250 of the 10,000 rows.
      {"ag-gemm" + cube + "comm-sms --set link.bandwidth=0.5x --chunks 10", 8000 + 375},
      {"ag-gemm" + cube + "comm-warps --set link.bandwidth=0.5x --chunks 10", 8000 + 375},
      {"gemm-rs" + cube + "comm-warps --chunks 10", 5000 + 400},  // the switch reads all four shards of a rank
      {"gemm-ar" + cube + "comm-warps --chunks 10", 500 + 5000},
      // One rank a node: 5 ranks send 1, 1 and 2 blocks of 40 MB, and wait three times.
      {"all-gather --ranks 5 --ranks-per-node 1 --bytes 200MB --algorithm pat --set network.latency=7us", 3200 + 21},
      {"ag-gemm" + cube + "serial --dtype fp8", 1500 + 5000},
      {"gemm-rs" + cube + "serial --dtype fp8", 5000 + 3000},  // the output is bf16
      {"gemm-rs" + cube + "serial --comm-dtype fp32", 5000 + 6000},
      {"gemm-rs" + cube + "ring", 5000},
      {"gemm-rs" + cube + "tile-signal --set link.bandwidth=0.5x", 1250 + 6000},
      {"gemm-rs" + cube + "epilogue", 5000},
      {"gemm-rs" + cube + "wave-group --chunks 10", 5000 + 300},
      {"gemm-ar" + cube + "chunked --chunks 2", 2500 + 6000},
      {"gemm-ar" + cube + "comm-sms --chunks 10", 500 + 5000},
      {"gemm-ar --ranks 1 --m 10000 --n 10000 --k 10000", 20000},
  };
  for (const auto& [line, expected] : cases) EXPECT_NEAR(time_of(line), expected, 1e-3) << line;
}

TEST(Predict, ComparesRowTileOnlyOnRequestOrOnAscend) {
  // 8 x 1536 bf16 elements take 0.49152 us, and then 2 x 16 x 5120 x 1536 FLOP take 2.5165824 us.
  const std::string line = "ag-gemm --ranks 2 --m 16 --n 10240 --k 1536";
  EXPECT_NEAR(time_of(line + " --schedule row-tile"), 0.49152 + 2.5165824, 1e-6);
  EXPECT_NE(predict_line(line).schedules.back().kind->name, "row-tile");
  EXPECT_EQ(predict_line(line + " --set device.ascend=yes").schedules.back().kind->name, "row-tile");
}

TEST(Predict, SaysWhatIsExposedAndWhatBounds) {
  const Prediction prediction =
      predict_line("ag-gemm --ranks 4 --m 10000 --n 10000 --k 10000 --schedule ring --set link.bandwidth=0.5x");
  // Three copies of 2000 us hide three GEMMs of 1250 us, and the last GEMM follows them.
  const ScheduleResult& ring = prediction.schedules[1];
  EXPECT_NEAR(in_microseconds(ring.exposed), 6000 - 3750, 1e-3);
  EXPECT_EQ(ring.bound, Bound::link);
  EXPECT_NEAR(ring.speedup, 11000. / 7250, 1e-9);
  EXPECT_NEAR(in_microseconds(prediction.perfect()), 6000, 1e-3);
  EXPECT_NEAR(in_microseconds(prediction.losses->pipeline), 1250, 1e-3);
  EXPECT_EQ(ring.low, ring.high);
  EXPECT_THAT(prediction.advice, HasSubstr("Use ring"));

  EXPECT_EQ(chosen("reduce --system h100-sxm --bytes 1GB").bound, Bound::link);
  EXPECT_EQ(chosen("send-recv --system h100-sxm --bytes 1GB --ranks 16").bound, Bound::network);
  EXPECT_EQ(chosen("all-reduce --system h100-sxm --bytes 1KiB").bound, Bound::latency);
  EXPECT_EQ(chosen("gemm --system h100-sxm --m 1 --n 16384 --k 16384").bound, Bound::memory);
  EXPECT_EQ(chosen("gemm-rs --system h100-sxm --m 512 --n 512 --k 512 --schedule ring --launch eager").bound,
            Bound::launch);
}

TEST(Predict, CountsAllOfABareCollectiveAsExposed) {
  for (const char* line :
       {"broadcast --system a100-sxm --bytes 8MiB", "all-reduce --system h100-sxm --ranks 32 --bytes 8MiB"}) {
    const ScheduleResult result = chosen(line);
    EXPECT_NEAR(in_microseconds(result.exposed), in_microseconds(result.time), 0.002) << line;
  }
}

TEST(Predict, ChargesEachLossToItsCause) {
  // Holding 1 of 10 SMs throughout stretches the GEMM's 5000 us by a ninth, and two barriers stand before a ring.
  const std::string line =
      "ag-gemm --ranks 4 --m 10000 --n 10000 --k 10000 --set link.bandwidth=10x --set device.sms=10";
  const Losses held = *predict_line(line + " --schedule comm-sms --sms 1").losses;
  EXPECT_NEAR(in_microseconds(held.sms), 5000. / 9, 1e-3);
  EXPECT_NEAR(in_microseconds(held.waves + held.memory + held.launches + held.pipeline), 0, 1e-3);
  EXPECT_NEAR(in_microseconds(predict_line(line + " --schedule ring --set overlap.barrier=7us").losses->launches),
              3 * 7, 1e-3);
}

TEST(Predict, SeesSmallChunksLose) {
  const std::string line = "ag-gemm --system h100-sxm --n 57344 --k 8192 --schedule ring --m ";
  const Prediction small = predict_line(line + "512");
  EXPECT_LT(small.schedules[1].speedup, 0.6);
  EXPECT_THAT(small.advice, AllOf(HasSubstr("Stay serial"), HasSubstr("weights read again")));
  EXPECT_GT(chosen(line + "16384").speedup, 1.1);
}

TEST(Predict, AdvisesAFasterCollectiveBeforeAFusion) {
  EXPECT_THAT(predict_line("gemm-ar --system h100-sxm --m 8 --n 8192 --k 8192").advice,
              HasSubstr("with --algorithm one-shot"));
}

TEST(Predict, NeverLosesMuchByAFasterLink) {
  for (const char* line : {"all-gather --bytes 128MiB", "all-to-all --bytes 1GB --ranks 16",
                           "ag-gemm --m 8192 --n 57344 --k 8192 --schedule comm-sms",
                           "gemm-rs --m 8192 --n 8192 --k 57344 --ranks 16 --schedule tile-signal"}) {
    double before = unlimited;
    for (const char* factor : {"0.1x", "1x", "4x", "10x"}) {
      const double now = time_of(line + std::string(" --system h100-sxm --set link.bandwidth=") + factor);
      EXPECT_LT(now, 1.05 * std::exchange(before, now)) << line << " at " << factor;
    }
  }
}

TEST(Predict, IsAnchoredOnTheUsersTimings) {
  const std::string line = "ag-gemm --system h800-sxm --m 4096 --n 49152 --k 12288 --measured gemm=900us,comm=700us";
  const Prediction prediction = predict_line(line);
  EXPECT_NEAR(in_microseconds(prediction.gemm), 900, 1e-3);
  EXPECT_NEAR(in_microseconds(prediction.schedules[0].time), 1600, 1e-3);
  EXPECT_GT(in_microseconds(prediction.schedules[prediction.chosen].time), 900);
  EXPECT_THAT(prediction.warnings, IsEmpty());

  // On ideal, a ring of 4 is three copies of 400 us and the last GEMM of 200; a what-if moves on from the timings.
  const std::string ideal =
      "ag-gemm --ranks 4 --m 10000 --n 10000 --k 10000 --measured gemm=800us,comm=1.2ms --schedule ";
  EXPECT_NEAR(time_of(ideal + "ring"), 1400, 1e-3);
  EXPECT_NEAR(time_of(ideal + "serial --set link.bandwidth=2x"), 1400, 1e-3);
  EXPECT_THAT(predict_line(ideal + "ring").warnings, Contains(HasSubstr("your GEMM takes 0.16 times")));
}

TEST(Predict, WarnsOfWhatCannotMatter) {
  const std::string line = "gemm-ar --system h100-sxm --m 4096 --n 4096 --k 4096 ";
  EXPECT_THAT(
      predict_line(line + "--set network.bandwidth=2x --set link.bandwidth=2x").warnings,
      testing::ElementsAre("--set network.bandwidth=2x has no effect on this result: all ranks are in one node"));
  EXPECT_THAT(predict_line(line + "--set host.launch=2x").warnings, Contains(HasSubstr("no effect")));
  EXPECT_THAT(predict_line(line + "--set host.launch=2x --launch eager").warnings, IsEmpty());
  EXPECT_THAT(predict_line(line + "--dtype fp4 --set device.rate.fp4=4").warnings,
              testing::Not(testing::Contains(HasSubstr("no effect"))));
  EXPECT_THAT(predict_line(line + "--schedule serial --chunks 2").warnings,
              Contains(HasSubstr("--chunks has no effect")));
  EXPECT_THAT(predict_line("reduce --system h100-sxm --bytes 1TB").warnings,
              Contains(HasSubstr("the device has 79.18 GiB")));
}

TEST(Predict, SaysHowMuchEvidenceThereIs) {
  const std::string line = " --system h100-sxm --n 53248 --k 8192 --schedule ring --m ";
  const ScheduleResult near = chosen("ag-gemm" + line + "4096");
  const ScheduleResult far = chosen("ag-gemm" + line + "65536");
  EXPECT_EQ(near.evidence, Evidence::validated);
  EXPECT_EQ(far.evidence, Evidence::extrapolated);
  EXPECT_GT(far.high / far.low, near.high / near.low);
  EXPECT_EQ(chosen("ag-gemm" + line + "4096 --set link.bandwidth=2x").evidence, Evidence::extrapolated);
  EXPECT_EQ(chosen("ag-gemm" + line + "4096 --ranks 16").evidence, Evidence::unvalidated);
  EXPECT_EQ(chosen("ag-gemm" + line + "4096 --algorithm multimem").evidence, Evidence::validated);
  EXPECT_EQ(chosen("ag-gemm" + line + "4096 --schedule tile-signal --tile 16x16").evidence, Evidence::extrapolated);
  EXPECT_EQ(chosen("gemm-rs" + line + "4096").evidence, Evidence::unvalidated);
}

TEST(Predict, TracesEveryRankWithItsOwnFigures) {
  const Prediction prediction = predict_line("gemm-rs --system h100-sxm --m 8192 --n 8192 --k 8192");
  const Timeline timeline = predicted_timeline(prediction, worker());
  ASSERT_EQ(timeline.ranks.size(), 8);
  EXPECT_NEAR(static_cast<double>(measure_overlap(timeline.ranks[7]).exposed_ns()) / 1e3,
              in_microseconds(prediction.schedules[prediction.chosen].exposed), 0.01);
  EXPECT_THAT(predicted_timeline(predict_line("all-gather --ranks 128 --bytes 1MiB"), worker()).ranks.at(0).name,
              HasSubstr("stands for 128 ranks"));
}

TEST(Predict, RefusesAtOnceWhatIsTooLarge) {
  EXPECT_THAT(error_of([] { predict_line("all-reduce --ranks 100000 --bytes 1000001 --straggler 0:2"); }),
              HasSubstr("the limit is"));
}

TEST(ServedStep, DoesNotCountTheHostAsCommunication) {
  const Prediction step =
      predict_line("model --config llama-3.1-8b --engine sglang --tp 2 --phase decode --batch 32 --seq 2048");
  const ScheduleResult& serial = step.schedules.front();
  EXPECT_NEAR(step.communication / serial.exposed, 1, 1e-3);
  EXPECT_NEAR((step.perfect() + step.communication) / serial.time, 1, 1e-3);
}

}  // namespace
}  // namespace fusesim::test
