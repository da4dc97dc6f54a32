#include <fmt/core.h>

#include "fusesim/models/hardware/transfer_cost.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

/// 2 nodes of 4. A shard of the 200 MB is 25 MB, and takes 5000 us on a NIC. All else takes next to nothing.
constexpr const char* slow_network =
    " --ranks 8 --ranks-per-node 4 --m 10000 --n 10000 --k 10000 --set network.bandwidth=5GB/s --set "
    "link.bandwidth=1e6x --set device.flops=1e6x --schedule ";

TEST(TwoLevels, PutEachShardOnTheNetworkOnce) {
  for (const auto& [op, schedule, shards] : {std::tuple{"ag-gemm", "ring", 1},
                                             {"ag-gemm", "tile-signal", 1},
                                             {"ag-gemm", "comm-sms", 1},
                                             {"ag-gemm", "comm-warps", 1},
                                             {"gemm-rs", "ring", 1},
                                             {"gemm-rs", "tile-signal", 1},
                                             {"gemm-rs", "epilogue", 1},
                                             {"gemm-rs", "comm-warps", 1},
                                             {"gemm-ar", "comm-sms", 2},
                                             {"gemm-ar", "comm-warps", 2}}) {
    EXPECT_NEAR(time_of(fmt::format("{}{}{}", op, slow_network, schedule)), shards * 5000, 0.1)
        << op << " " << schedule;
  }
}

TEST(TwoLevels, SendATokenOnceToEachNode) {
  // Each of 1000 tokens of 10 kB goes to all 8 ranks: once to the other node, or in `serial` four times.
  const std::string line =
      "a2av-gmm --ranks 8 --ranks-per-node 4 --tokens 1000 --hidden 5000 --n 8 --experts 8 --top-k 8 --routing "
      "balanced "
      "--set network.bandwidth=5GB/s --set link.bandwidth=1e6x --set device.flops=1e6x --schedule ";
  EXPECT_NEAR(time_of(line + "serial"), 8000, 0.1);
  EXPECT_NEAR(time_of(line + "chunked"), 2000, 0.1);
}

TEST(TwoLevels, WinOnALargeShapeAndSayWhy) {
  const Prediction prediction = predict_line("ag-gemm --system h200-sxm --ranks 16 --m 32768 --n 32768 --k 32768");
  EXPECT_GT(prediction.schedules[prediction.chosen].least_speedup(), 1);
  EXPECT_THAT(prediction.query.op->describe(prediction.query).at(0).second, HasSubstr("128 MiB a NIC, not 1 GiB"));
}

TEST(SmallProblems, PayTheirResetBarriersSkewAndHost) {
  // The GEMM takes 5000 us, and hides all transfers.
  const std::string line = "ag-gemm --ranks 4 --m 10000 --n 10000 --k 10000 --schedule tile-signal";
  EXPECT_NEAR(time_of(line + " --set overlap.barrier=7us --set device.kernel_latency=2us"), 5000 + 2 + 2 * 7, 1e-3);
  const Prediction skewed = predict_line(line + " --set overlap.skew=20us");
  EXPECT_NEAR(in_microseconds(skewed.schedules[0].time), 8020, 1e-3);
  EXPECT_NEAR(in_microseconds(skewed.schedules[1].time), 5020, 1e-3);
  EXPECT_NEAR(time_of("all-gather --ranks 4 --bytes 200MB --set overlap.skew=20us"), 3000, 1e-3);
  // The host launches a reset, two barriers, the GEMM, and three copies with their flags.
  const std::string eager = line + " --launch eager --set host.fused_call=";
  EXPECT_NEAR(time_of(eager + "9ms --set host.launch=10us"), 9000 + 10 * 10, 1e-3);
  EXPECT_NEAR(time_of(eager + "1ms"), 5000, 1e-3);
}

TEST(Power, LowersTheClockByTheCubeRootOfTheBudget) {
  // Of the 800 W above idle that the full clock needs, 100 W are an eighth.
  const std::string line =
      "gemm --m 10000 --n 10000 --k 10000 --set device.peak_power=900W --set device.idle_power=100W --set "
      "device.power=";
  EXPECT_NEAR(time_of(line + "200W"), 2 * 20000, 1e-3);
  EXPECT_NEAR(time_of(line + "5kW"), 20000, 1e-3);
  EXPECT_NEAR(time_of(line + "200W --set device.power_burst=4.5 --set device.power_window=100s"), 20000, 2);
  EXPECT_THAT(error_of([&] { time_of(line + "90W"); }), HasSubstr("draws 100W when idle"));
}

TEST(Power, IsSharedByTransfers) {
  // The link's 50 GB/s are 5% of the memory's, and so cost 10 x 5% of 1000 W. For the 3000 us of the three copies, the
  // GEMM of 10,000 us loses a third of that half.
  const Prediction prediction = predict_line(
      "ag-gemm --ranks 4 --m 10000 --n 20000 --k 10000 --schedule tile-signal --set device.memory_bandwidth=1TB/s "
      "--set "
      "device.power=1000W --set device.peak_power=1000W --set overlap.transfer_power=10");
  EXPECT_NEAR(in_microseconds(prediction.losses->power), 3000 / 6., 0.01);
}

TEST(Power, CostsATransferTheSameAtAnySpeed) {
  const std::string line =
      "ag-gemm --ranks 4 --m 10000 --n 20000 --k 10000 --schedule tile-signal --set device.memory_bandwidth=1TB/s "
      "--set device.power=1000W --set device.peak_power=1000W --set overlap.transfer_power=10";
  EXPECT_NEAR(time_of(line + " --set link.bandwidth=2x"), time_of(line), 0.01);
}

TEST(Power, KeepsAByteItsEnergyOnAnotherBoard) {
  const auto share = [](const std::string& settings) {
    return query_of("gemm --m 8 --n 8 --k 8 --system h100-sxm " + settings).system->overlap.transfer_power;
  };
  EXPECT_NEAR(share("--set device.memory_bandwidth=2x") / share(""), 2, 1e-9);
  // The clock goes with the cube root of (400 - 100) / (700 - 100), and the energy with its square.
  EXPECT_NEAR(share("--set device.power=400W") / share(""), 0.63, 1e-3);
  EXPECT_EQ(share("--set device.power=400W --set overlap.transfer_power=3"), 3);
}

TEST(Power, SlowsEveryKindOfKernelOnARealDevice) {
  for (const std::string line :
       {"gemm --m 8192 --n 8192 --k 8192", "attention --batch 4 --seq 8192 --heads 32 --head-dim 128",
        "grouped-gemm --experts 8 --m 32768 --n 4096 --k 4096"}) {
    const double slowdown =
        time_of(line + " --system h100-sxm --set device.power=500W") / time_of(line + " --system h100-sxm");
    // (700 - 100) / (500 - 100) to the power of a third is 1.145.
    EXPECT_NEAR(slowdown, 1.12, 0.05) << line;
  }
}

TEST(FusedKernels, NeverCostMuchMoreWithOneRowFewer) {
  for (const char* op : {"ag-gemm", "gemm-rs", "gemm-ar"}) {
    for (const char* place :
         {"--ranks 8", "--ranks 16", "--ranks 8 --system a100-sxm", "--ranks 4 --system b200-sxm"}) {
      for (int m = 128; m <= 16384; m *= 2) {
        const auto with_rows = [&](int rows) {
          const Query query =
              query_of(fmt::format("{} {} {} --m {} --n 28672 --k 8192", op, place,
                                   std::string(place).ends_with("sxm") ? "" : "--system h100-sxm", rows));
          return compare(query, schedules_to_compare(query), worker()).schedules;
        };
        const auto full = with_rows(m);
        const auto fewer = with_rows(m - 1);
        for (size_t index = 0; index < full.size(); ++index)
          EXPECT_LT(fewer[index].time / full[index].time, 1.06)
              << op << " " << full[index].kind->name << " " << m << " " << place;
      }
    }
  }
}

TEST(Baseline, ChangesOnlySerial) {
  // The GEMM takes 5000 us; a ring 6000 us, and one-shot 12,000 us.
  const std::string line =
      "gemm-ar --ranks 4 --m 10000 --n 10000 --k 10000 --schedule chunked --chunks 2 --algorithm ring";
  const Prediction prediction = predict_line(line + " --baseline one-shot");
  EXPECT_NEAR(in_microseconds(prediction.schedules[0].time), 17000, 1e-3);
  const ScheduleResult& chunked = prediction.schedules[1];
  EXPECT_NEAR(in_microseconds(chunked.time), 8500, 1e-3);
  EXPECT_NEAR(in_microseconds(chunked.split->collective), 6000, 1e-3);
  EXPECT_NEAR(chunked.split->by_collective, 17. / 11, 1e-9);
  EXPECT_NEAR(chunked.split->by_overlap, 11 / 8.5, 1e-9);
  EXPECT_THAT(error_of([&] { predict_line(line + " --baseline pat"); }), HasSubstr("--baseline pat: as in NCCL"));
}

TEST(Baseline, ShowsThatAGainOnNvl72IsTheCollectives) {
  const Prediction prediction = predict_line("gemm-ar --system gb200-nvl72 --ranks 72 --m 1024 --n 8192 --k 73728");
  const GainSplit split = prediction.schedules[prediction.chosen].split.value();
  EXPECT_GT(split.by_collective, 1.5);
  EXPECT_LT(split.by_overlap, 1.25);
}

TEST(Hardware, AnH800DoesNotBeatAnH100OnExperts) {
  for (const char* flags :
       {"--ranks 1 --tokens 4096", "--ranks 8 --tokens 16", "--ranks 8 --tokens 4096", "--ranks 16 --tokens 512"}) {
    const std::string line = fmt::format(
        "moe --hidden 7168 --ffn 2048 --experts 64 --top-k 8 --dtype fp8-block --routing balanced {} --system ", flags);
    EXPECT_LE(time_of(line + "h100-sxm"), time_of(line + "h800-sxm") * (1 + 1e-9)) << flags;
  }
}

TEST(Hardware, CardsOnPcieShareTheirSockets) {
  const System system =
      ideal_with("link.topology=pcie link.socket_ranks=4 link.socket_bandwidth=60GB/s link.between_sockets=20GB/s");
  for (const auto& [ranks, rate] : {std::pair{2, 50e9}, {3, 20e9}, {4, 15e9}, {8, 5e9}})
    EXPECT_DOUBLE_EQ(port_rate(system, {ranks, ranks}, ranks), rate);
}

TEST(Hardware, TheLibraryTakesPatForSmallMessagesOverManyNodes) {
  const auto algorithm_for = [](const std::string& flags) {
    const Query query = query_of("all-gather --system h100-sxm --ranks 64 " + flags);
    return choose_method(*query.system, *query.op->parts(query).collective, Algorithm::library).algorithm;
  };
  EXPECT_EQ(algorithm_for("--ranks-per-node 1 --bytes 1MiB"), Algorithm::pat);
  EXPECT_EQ(algorithm_for("--ranks-per-node 1 --bytes 4GiB"), Algorithm::ring);
  EXPECT_EQ(algorithm_for("--ranks-per-node 8 --bytes 1MiB"), Algorithm::ring);
}

}  // namespace
}  // namespace fusesim::test
