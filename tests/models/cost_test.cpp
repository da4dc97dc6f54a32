#include "fusesim/models/collectives/method_choice.hpp"
#include "fusesim/models/collectives/startup.hpp"
#include "fusesim/models/kernel_kinds/gemm.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

// 10 SMs of 10 TFLOP/s each: a 128 x 256 tile with K = 1024 is 67,108,864 FLOP, or 6.7108864 us.
constexpr double tile_us = 6.7108864;
constexpr const char* tiled = "device.tiles=yes device.sms=10 ";

Gemm piece_of(GemmShape whole, int64_t rows, std::optional<Waves> waves = std::nullopt) {
  return {
      {{{0, {0, rows}, {0, whole.k}}, {1, {0, whole.n}, {0, whole.k}}, {2, {0, rows}, {0, whole.n}}}}, whole, waves};
}

TEST(GemmCost, IsBoundByMemoryWhenThereAreFewRows) {
  // (1 + 8192) x 8192 x 2 + 8192 x 2 bytes at 1 TB/s take 134.25 us, and the FLOPs 1.3.
  const KernelCost cost = gemm_cost(ideal_with("device.memory_bandwidth=1TB/s"), GemmShape{1, 8192, 8192}, {});
  EXPECT_NEAR(in_microseconds(cost.total()), 134.250496, 1e-6);
  EXPECT_EQ(cost.bound, Bound::memory);
}

TEST(GemmCost, PaysForTheLastWaveByItsWeight) {
  // The cost of feeding makes the largest tile the best: 11 of them are 1.1 waves.
  const std::string settings = std::string(tiled) + "gemm.bf16.feed_cost=85 gemm.bf16.tail_weight=";
  const GemmShape shape{128L * 11, 256, 1024};
  EXPECT_NEAR(in_microseconds(gemm_cost(ideal_with(settings + "0"), shape, {}).total()), 1.1 * tile_us, 1e-6);
  const KernelCost partly = gemm_cost(ideal_with(settings + "0.1"), shape, {});
  EXPECT_NEAR(in_microseconds(partly.total()), 1.19 * tile_us, 1e-6);
  EXPECT_NEAR(partly.sms, 10 * 1.1 / 1.19, 1e-9);
}

TEST(GemmCost, OfAFusedKernelIsWholeWaves) {
  const Gemm gemm = piece_of({128L * 11, 256, 1024}, 128L * 11, Waves{{128, 256}, 2, 10, 128L * 11});
  const System system = ideal_with(std::string(tiled) + "overlap.fixed_tile_slowdown=1.5");
  EXPECT_NEAR(in_microseconds(gemm_cost(system, gemm, {}).total()), 2 * 1.5 * tile_us, 1e-6);
}

TEST(GemmCost, OfAChunkReadsWeightsThatOutgrowTheCacheAgain) {
  // 100 MB of weights at half of 1 TB/s take 200 us; from the cache, 16 rows take their 16 us of FLOPs or their bytes.
  const std::string settings = "device.memory_bandwidth=1TB/s overlap.reread_efficiency=0.5 device.cache_size=";
  const Gemm chunk = piece_of({4096, 5000, 10000}, 16);
  EXPECT_NEAR(in_microseconds(gemm_cost(ideal_with(settings + "10MB"), chunk, {}).total()), 200, 1e-6);
  EXPECT_NEAR(in_microseconds(gemm_cost(ideal_with(settings + "100MB"), chunk, {}).total()), 100.48, 1e-4);
}

TEST(Library, ChangesProtocolWhereTheirTimesCross) {
  // On 2 ranks an all-gather sends half its bytes. LL costs bytes / 50 GB/s and Simple 10 us + bytes / 100 GB/s,
  // which are equal at 1 MB.
  const System system = ideal_with("transfer.ll.efficiency=0.5 transfer.simple.startup=10us transfer.ll128.startup=1s");
  const auto mover_at = [&](double bytes) {
    return choose_method(system, {Collective::all_gather, {2, 2}, bytes}, Algorithm::library).mover;
  };
  EXPECT_EQ(mover_at(0.99e6), Mover::ll);
  EXPECT_EQ(mover_at(1.01e6), Mover::simple);
}

TEST(Library, ReducesInTheSwitchOnlyWhereThereIsOne) {
  const CollectiveCall call{Collective::all_reduce, {8, 8}, 1e9};
  EXPECT_EQ(choose_method(*Catalog().load("h100-sxm"), call, Algorithm::library).mover, Mover::nvls);
  EXPECT_EQ(choose_method(*Catalog().load("a100-sxm"), call, Algorithm::library).mover, Mover::simple);
  EXPECT_THAT(error_of([&] { choose_method(*Catalog().load("a100-sxm"), call, Algorithm::multimem); }),
              HasSubstr("a100-sxm has no switch that multicasts"));
}

TEST(Nvls, FillsItsPipelineMoreSlowlyInARack) {
  System system = *Catalog().load("ideal");
  system.library.chunk_time = Seconds(50e-6);
  const auto fill_us = [&](int ranks, double bytes) {
    const CollectiveCall call{Collective::all_reduce, {ranks, ranks}, bytes};
    return in_microseconds(startup_time(system, call, {Algorithm::multimem, Mover::nvls}));
  };
  EXPECT_EQ(fill_us(8, 0x1p34), 0);
  // A rack has 24 heads more than a node. NCCL's chunks are 128 KiB from 8 GiB on, and 64 KiB from 512 MiB.
  EXPECT_NEAR(fill_us(72, 0x1p33), 24 * 50, 1e-6);
  EXPECT_NEAR(fill_us(72, 0x1p29), 24 * 25, 1e-6);
  // 1 MiB gives each of 32 heads and 32 channels only 1 KiB.
  EXPECT_NEAR(fill_us(72, 0x1p20), 24 * 50 / 128.0, 1e-6);
}

}  // namespace
}  // namespace fusesim::test
