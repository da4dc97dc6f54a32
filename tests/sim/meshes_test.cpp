#include <fmt/core.h>

#include "fusesim/models/collectives/method_choice.hpp"
#include "fusesim/models/ops/moe/routed_op.hpp"
#include "fusesim/models/routing/routing.hpp"
#include "fusesim/models/system/devices.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

/// Each of the 7 links carries 10 GB/s.
constexpr const char* mesh =
    " --set link.topology=mesh --set link.ranks=8 --set link.bandwidth=70GB/s --set device.copy_engines=7";

class Meshes : public testing::TestWithParam<int> {
 protected:
  void expect_time(const std::string& line, double wanted) const {
    EXPECT_NEAR(time_of(fmt::format("{} --ranks {}{}", line, ranks, mesh)) / wanted, 1, 0.003) << line;
  }

  /// The time of a pipeline of two stages that work on equal pieces.
  static double pipeline(double first, double second, int pieces) {
    return std::max(first, second) + std::min(first, second) / pieces;
  }

  int ranks = GetParam();
  /// The transfer time in us. Each link carries one rank's share of 80 MB, and all do so at once.
  double links = 8000.0 / ranks;
  /// The time in us of each rank's 8000 x 5000 x 4000 GEMM.
  double gemm = 3200;
  double of_other_ranks = gemm * (ranks - 1) / ranks;
};

TEST_P(Meshes, GatherOverAllLinks) {
  const std::string line = fmt::format("ag-gemm --m 8000 --k 5000 --n {} --schedule ", 4000 * ranks);
  expect_time(line + "serial", links + gemm);
  expect_time(line + "row-tile", links + gemm);
  expect_time(line + "chunked", pipeline(links, gemm, 4));
  // The rank's own rows are done before the others arrive, all together.
  for (const char* schedule : {"ring", "tile-signal", "comm-sms", "comm-warps"})
    expect_time(line + schedule, links + of_other_ranks);
}

TEST_P(Meshes, ScatterOverAllLinks) {
  const std::string line = fmt::format("gemm-rs --m 8000 --n 5000 --k {} --schedule ", 4000 * ranks);
  expect_time(line + "serial", gemm + links);
  expect_time(line + "chunked", pipeline(gemm, links, 4));
  expect_time(line + "wave-group --chunks 4", pipeline(gemm, links, 4));
  expect_time(line + "comm-warps", pipeline(gemm, links, 16));
  // The last peer's rows cross their link only once they are computed. With two ranks and so one link, that holds for
  // any schedule.
  const double by_owner = of_other_ranks + links;
  expect_time(line + "ring", by_owner);
  expect_time(line + "tile-signal", ranks == 2 ? by_owner : pipeline(gemm, links, 8));
  expect_time(line + "epilogue", ranks == 2 ? by_owner : pipeline(gemm, links, 64));
}

TEST_P(Meshes, ReduceOverAllLinks) {
  const std::string line = fmt::format("gemm-ar --m 8000 --n 5000 --k {} --schedule ", 4000 * ranks);
  expect_time(line + "serial", gemm + 2 * links);
  for (const char* schedule : {"chunked", "wave-group --chunks 4"})
    expect_time(line + schedule, pipeline(gemm, 2 * links, 4));
  for (const char* schedule : {"comm-sms", "comm-warps"}) expect_time(line + schedule, pipeline(gemm, 2 * links, 16));
  for (const std::string schedule : {"serial", "fused", "split"})
    expect_time("ar-norm --tokens 8000 --hidden 5000 --schedule " + schedule, 2 * links);
}

TEST_P(Meshes, ExchangeOverAllLinks) {
  expect_time("all-to-all --bytes 80MB", links);
  const std::string routed =
      " --tokens 8000 --hidden 5000 --experts 8 --top-k 1 --routing balanced --set device.flops=1e6x";
  for (const char* schedule : {"serial", "overlapped", "chunked"})
    expect_time(fmt::format("a2av-gmm --n 8 --schedule {}{}", schedule, routed), links);
  for (const char* schedule : {"serial", "two-batch", "chunked", "fused"})
    expect_time(fmt::format("moe --ffn 8 --schedule {}{}", schedule, routed), 2 * links);
}

INSTANTIATE_TEST_SUITE_P(Of, Meshes, testing::Values(2, 4, 8));

TEST(Mesh, GivesAGroupOnlyItsOwnLinks) {
  // Each of two groups of four gathers 80 MB: a shard of 20 MB on each of three links.
  EXPECT_NEAR(time_of(std::string("all-gather --ranks 8 --groups 2 --shape 2000x5000") + mesh), 2000, 1e-3);
}

TEST(Mesh, HasNoMoreLinksAtWorkThanCopyEngines) {
  // Two engines move 7 shards of 1000 us.
  const std::string line = "ag-gemm --ranks 8 --m 8000 --k 5000 --n 8 --schedule tile-signal --set device.flops=1e6x";
  EXPECT_NEAR(time_of(line + mesh + " --set device.copy_engines=2"), 3500, 1e-2);
}

TEST(VectorCores, MoveDataWithoutTakingCubeCores) {
  // The GEMM takes 5000 us on all 10 cores, and hides all transfers.
  const std::string line =
      "ag-gemm --ranks 2 --m 1000 --n 50000 --k 10000 --schedule comm-sms --sms 5 --set device.sms=10";
  EXPECT_NEAR(time_of(line), 10000, 1);
  EXPECT_NEAR(time_of(line + " --set device.vector_cores=20"), 5000, 1);
  EXPECT_THAT(error_of([&] { time_of(line + " --set device.vector_cores=4"); }), HasSubstr("only 4 vector cores"));
}

TEST(Packages, HaveALinkBesideTheSwitch) {
  const std::string system = " --bytes 80MB --set link.package_bandwidth=100GB/s --set link.bandwidth=25GB/s";
  // Two dies exchange 40 MB on their own link.
  EXPECT_NEAR(time_of("all-gather --ranks 2" + system), 400, 1e-3);
  // Two ranks of different packages have only the switch.
  EXPECT_NEAR(time_of("all-gather --ranks 2 --stride 2" + system), 1600, 1e-3);
  // The library's rings use both links for 70 MB. Sent directly, 6 of the 7 shards pass the switch.
  EXPECT_NEAR(time_of("all-gather --ranks 8" + system), 560, 1e-3);
  EXPECT_NEAR(time_of("all-gather --ranks 8 --algorithm one-shot" + system), 2400, 1e-3);
}

TEST(SuperPods, PayForEachLevelOfSwitches) {
  const std::string line =
      "all-gather --bytes 0 --algorithm one-shot --set link.package_bandwidth=1GB/s --set host.ranks=16 --set "
      "link.package_latency=1us --set link.latency=3us --set link.spine_latency=4us --ranks ";
  for (const auto& [ranks, latency] : {std::pair{"2", 1}, {"16", 3}, {"32", 7}})
    EXPECT_NEAR(time_of(line + ranks), latency, 1e-3) << ranks;
}

TEST(SuperPods, TakeHcclsTwoLevels) {
  // Rings of 4 carry 3 x 20 MB, and those across the 2 hosts 10 MB, at 50 GB/s. That is 4 steps, and a flat ring has 7.
  EXPECT_NEAR(time_of("all-gather --ranks 8 --bytes 80MB --algorithm hierarchical --set library.kind=hccl --set "
                      "host.ranks=4 --set link.latency=10us"),
              1400 + 4 * 10, 1e-3);
  const auto algorithm_for = [](const std::string& flags) {
    const Query query = query_of("all-reduce --system ascend-910-93 " + flags);
    return choose_method(*query.system, *query.op->parts(query).collective, Algorithm::library).algorithm;
  };
  EXPECT_EQ(algorithm_for("--ranks 16 --bytes 1MiB"), Algorithm::two_shot);
  EXPECT_EQ(algorithm_for("--ranks 16 --bytes 1GiB"), Algorithm::ring);
  EXPECT_EQ(algorithm_for("--ranks 256 --bytes 1MiB"), Algorithm::halving_doubling);
  EXPECT_EQ(algorithm_for("--ranks 256 --bytes 4GiB"), Algorithm::hierarchical);
  EXPECT_EQ(algorithm_for("--ranks 248 --bytes 1GiB"), Algorithm::hierarchical);
}

TEST(EagerChunks, PayAHandoverEach) {
  // The GEMM takes 10,000 us, and the all-reduce 4000.
  const std::string line =
      "gemm-ar --ranks 2 --m 10000 --n 10000 --k 10000 --set host.handover=4000us --chunks 2 --schedule chunked";
  EXPECT_NEAR(time_of(line), 10000 + 2000, 1e-3);
  EXPECT_NEAR(time_of(line + " --launch eager"), 5000 + 2 * (4000 + 2000), 1e-3);
}

TEST(Dispatch, FollowsTheVendorsKernels) {
  // Each of 100 tokens of 10 kB has 4 experts on the other rank, and takes 20 us for each time that all travel.
  const std::string line = "moe-dispatch --ranks 2 --tokens 100 --hidden 5000 --experts 8 --top-k 8 --routing balanced";
  EXPECT_NEAR(time_of(line + " --set device.gfx950=yes"), 20, 1e-3);
  EXPECT_NEAR(time_of(line + " --set device.ascend=yes --dispatch normal"), 80, 1e-3);
  EXPECT_EQ(expert_options(query_of(line + " --system mi300x")).dispatch, Dispatch::normal);
  const std::string prefill =
      "moe-combine --tokens 4096 --hidden 7168 --experts 256 --top-k 8 --routing balanced --system ";
  EXPECT_EQ(expert_options(predict_line(prefill + "ascend-910-93").query).dispatch, Dispatch::normal);
  // MORI's timings are of the links, and not of an assumed number of CUs.
  EXPECT_LT(time_of(prefill + "mi300x --set link.bandwidth=2x") / time_of(prefill + "mi300x"), 0.6);
}

TEST(Dispatch, IsValidatedOnlyWithTheSmsThatWereMeasured) {
  const std::string line =
      "moe-dispatch --system mi300x --tokens 128 --hidden 7168 --experts 256 --top-k 8 --dtype fp8";
  EXPECT_EQ(predict_line(line).schedules.front().evidence, Evidence::validated);
  EXPECT_EQ(predict_line(line + " --sms 112").schedules.front().evidence, Evidence::validated);
  EXPECT_EQ(predict_line(line + " --sms 8").schedules.front().evidence, Evidence::extrapolated);
}

TEST(AllToAllV, IsNoSurerThanItsExchange) {
  const auto on = [](int ranks) {
    return predict_line(fmt::format(
        "a2av-gmm --system ascend-910-93 --ranks {} --tokens 128 --hidden 7168 --n 128 --experts 256 --top-k 8 "
        "--dtype int8 --routing balanced --schedule serial",
        ranks));
  };
  const Prediction near = on(16);
  const Prediction far = on(128);
  EXPECT_EQ(near.schedules.front().evidence, Evidence::unvalidated);
  EXPECT_GT(far.schedules.front().high / far.schedules.front().time,
            1.2 * near.schedules.front().high / near.schedules.front().time);
  EXPECT_THAT(far.warnings, testing::Contains(HasSubstr("ranks 128, measured 2 to 16")));
}

TEST(AllToAllV, OverlapsWithNoSharedExpert) {
  // A rank's 2000 rows take 2000 us to multiply, and the 1000 of them that come from its peer 200 us to arrive.
  const std::string line =
      "a2av-gmm --ranks 2 --tokens 2000 --hidden 5000 --n 10000 --top-k 1 --routing balanced --shared-weight none "
      "--schedule ";
  EXPECT_NEAR(time_of(line + "overlapped --experts 8"), 2200, 1e-3);
  EXPECT_NEAR(time_of(line + "chunked --experts 8"), 2000 + 200 / 4., 1e-3);
  EXPECT_NEAR(time_of(line + "chunked --experts 2"), 2200, 1e-3);
  EXPECT_NEAR(time_of(line + "chunked --experts 2 --chunks 8"), 2000 + 200 / 8., 1e-3);
}

TEST(CloudMatrix, HasSharedRanksAndRedundantExperts) {
  const Query query = query_of(
      "moe-dispatch --system ascend-910-93 --ranks 320 --shared-ranks 32 --experts 256 "
      "--redundant 32 --top-k 8 --tokens 96 --hidden 7168");
  const Tally& tally = query.routing->tally({}, 320);
  int64_t routed = 0;
  for (int rank = 0; rank < 320; ++rank) {
    // A shared rank serves itself and nine others.
    if (rank < 32) {
      EXPECT_EQ(tally.rows_of({rank, 0}), 10 * 96);
    } else {
      EXPECT_GT(tally.rows_of({rank, 0}), 0);
      routed += tally.rows_of({rank, 0});
    }
  }
  EXPECT_EQ(routed, 320 * 96 * 8);
}

TEST(CloudMatrix, KeepsTheSharedExpertOffOtherRanksInAModel) {
  const std::string line = "model --config deepseek-v3 --dtype int8 --phase decode --batch 8 --seq 128 --dp ";
  // Either way a rank has one routed expert. The shared one has 3 x 7168 x 2048 weights in each of 58 layers.
  const double saved =
      memory_needed(query_of(line + "256")) - memory_needed(query_of(line + "320 --shared-ranks 32 --redundant 32"));
  EXPECT_NEAR(saved / (58.0 * 3 * 7168 * 2048), 1, 0.01);
  EXPECT_THAT(error_of([&] { query_of(line + "320 --shared-ranks 32"); }),
              HasSubstr("the other 288 ranks must divide"));
}

TEST(Tiles, AreTheDevicesOwn) {
  const auto tile_of = [](const std::string& flags) {
    const Knobs knobs = predict_line("ag-gemm --ranks 2 --schedule tile-signal " + flags).schedules.back().knobs;
    return std::ranges::find(knobs, "tile", [](const auto& knob) { return knob.first; })->second;
  };
  EXPECT_EQ(tile_of("--system mi300x --m 65536 --n 77824 --k 8192"), "256x256");
  EXPECT_EQ(tile_of("--system ascend-910b --m 16 --n 12288 --k 8192"), "16x256");
  EXPECT_EQ(tile_of("--system ascend-910b --m 16 --n 12288 --k 8192 --tile 8"), "8x256");
}

TEST(Aiter, LosesWithATwoStageFusedNorm) {
  const auto speedup = [](int tokens) {
    return predict_line(
               fmt::format("ar-norm --system mi300x --ranks 4 --hidden 7168 --schedule fused --tokens {}", tokens))
        .schedules.back()
        .speedup;
  };
  // On 4 ranks, AITER uses its one-stage kernel for up to 32 tokens of this size.
  EXPECT_GT(speedup(8), 1);
  for (const int tokens : {33, 256, 2048}) EXPECT_LT(speedup(tokens), 1) << tokens;
}

TEST(Aiter, IsWhatAModelServesWithOnAmd) {
  const std::string line = "model --config llama-3.1-70b --tp 8 --batch 8 --seq 1024 --system ";
  EXPECT_EQ(query_of(line + "mi300x --phase decode").algorithm, Algorithm::aiter);
  EXPECT_EQ(query_of(line + "mi300x --phase train").algorithm, Algorithm::library);
  EXPECT_EQ(query_of(line + "h100-sxm --phase decode").algorithm, Algorithm::library);
}

TEST(Devices, OfAmdAndHuaweiAreKnownByTheirToolsNames) {
  for (const auto& [name, system] : {std::pair{"AMD Instinct MI308X HF", "mi308x"},
                                     {"AMD Instinct MI355X", "mi355x"},
                                     {"Ascend910B2", "ascend-910b"},
                                     {"Ascend 910B", "ascend-910b"},
                                     {"Ascend910_9382", "ascend-910-93"},
                                     {"Ascend950DT_9582", "ascend-950"}})
    EXPECT_EQ(system_of_device(name).value().system, system);
  // npu-smi gives this name to the first 910 too.
  EXPECT_EQ(system_of_device("Ascend910"), std::nullopt);
}

}  // namespace
}  // namespace fusesim::test
