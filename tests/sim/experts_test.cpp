#include <fmt/core.h>

#include "fusesim/models/ops/moe/routed_op.hpp"
#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

TEST(Exchanges, AreBoundByTheirBusiestPort) {
  const Scratch scratch;
  std::string seven_to_one = "0,0,0,0,0,0,0,0\n";
  for (int rank = 1; rank < 8; ++rank) seven_to_one += "1000,0,0,0,0,0,0,0\n";
  const std::string incast = scratch.write("incast.csv", seven_to_one);
  const std::string skewed =
      scratch.write("skewed.csv", "0,100,100,100\n3000,0,100,100\n3000,100,0,100\n3000,100,100,0\n");
  for (const char* op : {"moe-dispatch", "moe-combine"}) {
    for (const std::string& mode : dispatch_names()) {
      const std::string line = fmt::format("{} --hidden 5000 --dispatch {} --routing ", op, mode);
      EXPECT_NEAR(time_of(line + incast), 1400, 1e-3) << line;  // 7 x 10 MB
      EXPECT_NEAR(time_of(line + skewed), 1800, 1e-3) << line;  // 3 x 30 MB
    }
  }
}

TEST(Exchanges, SendATokenOnceToANodeOnlyInNormalMode) {
  // Every token takes all 4 experts, 2 of them on the other node, over a network of 5 GB/s.
  const std::string line =
      "moe-dispatch --ranks 4 --ranks-per-node 2 --tokens 1000 --hidden 5000 --experts 4 --top-k 4 --set "
      "network.bandwidth=5GB/s --dispatch ";
  EXPECT_NEAR(time_of(line + "low-latency"), 4000, 1e-3);
  EXPECT_NEAR(time_of(line + "normal"), 2000, 1e-3);
}

TEST(Exchanges, ThatSendTheirWholeBufferTakeLonger) {
  // A rank has room for 4 x 1000 rows and gets 1000, so each peer is sent 250 and 750 of padding.
  const std::string line =
      "moe-combine --ranks 4 --tokens 1000 --hidden 5000 --experts 4 --top-k 1 --routing balanced --dispatch "
      "low-latency --combine-version ";
  EXPECT_NEAR(time_of(line + "2"), 150, 1e-3);
  EXPECT_NEAR(time_of(line + "1"), 600, 1e-3);
}

TEST(MoeLayers, MeetHandDerivedTimesOnIdeal) {
  // 3000 of a rank's 4000 rows leave it: 600 us each way. Its experts take 4000 x 6 x 5000 x 2000 FLOP: 2400 us.
  const std::string line =
      "moe --ranks 4 --tokens 4000 --hidden 5000 --ffn 2000 --experts 16 --top-k 1 --routing balanced --dispatch "
      "all-to-all --schedule ";
  EXPECT_NEAR(time_of(line + "serial"), 3600, 1e-3);
  EXPECT_NEAR(time_of(line + "two-batch"), 3000, 1e-3);  // The first half's dispatch and the last one's combine.
  EXPECT_NEAR(time_of(line + "fused"), 2400 + 2 * 600 / 4.0, 1e-3);  // A wave for each of 4 experts.
  EXPECT_NEAR(time_of(line + "serial --shared-experts 1"), 6000, 1e-3);
  // Split over all ranks, an expert's tokens go to 3 others, and each rank computes as much as before.
  EXPECT_NEAR(time_of(line + "serial --tp 4"), 2400 + 2 * 2400, 1e-3);
}

TEST(MoeLayers, SayWhatTheirRoutingCosts) {
  // Rank 0 computes 3000 of the 4000 rows, at 0.6 us each.
  const Scratch scratch;
  const Prediction prediction =
      predict_line("moe --hidden 5000 --ffn 2000 --schedule serial --set link.bandwidth=1e6x --routing " +
                   scratch.write("hot.csv", "1500,500\n1500,500\n"));
  ASSERT_TRUE(prediction.routing);
  EXPECT_DOUBLE_EQ(prediction.routing->imbalance.among_ranks, 1.5);
  EXPECT_EQ(prediction.routing->imbalance.busiest_rank, 0);
  EXPECT_NEAR(in_microseconds(prediction.schedules[0].time), 1800, 0.01);
  EXPECT_NEAR(in_microseconds(prediction.routing->if_balanced.value()), 1200, 0.01);
  // The hot expert's three replicas get 1000 rows each, and the other expert has 1000.
  EXPECT_NEAR(in_microseconds(prediction.routing->with_copies.value()), 1200, 0.01);
}

TEST(Stragglers, SlowTheirKernelsAndTransfersInAnyOp) {
  const std::string gemm_ar =
      "gemm-ar --ranks 4 --m 10000 --n 10000 --k 10000 --schedule serial --set link.bandwidth=1e6x";
  EXPECT_NEAR(time_of(gemm_ar + " --straggler 2:1.5"), 1.5 * 5000, 0.1);
  EXPECT_EQ(predict_line(gemm_ar + " --straggler 2:1.5").schedules[0].timeline.rank, 2);
  EXPECT_NEAR(time_of("send-recv --ranks 4 --bytes 50MB --straggler 1:3"), 3000, 1e-3);
  EXPECT_THAT(error_of([] { query_of("send-recv --ranks 4 --bytes 50MB --straggler 4:3"); }),
              HasSubstr("--straggler: the rank"));
}

TEST(Groups, ShareTheWiresThatTheyHaveInCommon) {
  // Each rank sends 50 MB to the other of its group. On one switch they do not meet.
  const std::string line = "all-gather --ranks 4 --shape 5000x5000 --groups 2 --algorithm ring";
  EXPECT_NEAR(time_of(line), 1000, 1e-3);
  // Across two nodes, both groups pass an uplink of half the two NICs' bandwidth.
  EXPECT_NEAR(time_of(line + " --ranks-per-node 2 --set network.topology=fat-tree --set network.leaf_ports=2 --set "
                             "network.oversubscription=2"),
              2000, 1e-3);
}

TEST(Tensors, MoveOnlyTheirValidCornerAndPayForEachTile) {
  const std::string line =
      "all-gather --ranks 2 --shape 9000x9000 --valid 5000x5000 --algorithm one-shot --set link.latency=1us";
  EXPECT_NEAR(time_of(line), 1001, 1e-3);
  EXPECT_NEAR(time_of(line + " --tile 1000x2500"), 1010, 1e-3);
}

TEST(Tensors, GatheredByTheLibraryAlongTheLastDimensionAreCopiedOnceMore) {
  // The copy reads and writes 100 MB, at 1 TB/s.
  const std::string line = "all-gather --ranks 2 --shape 5000x5000 --set device.memory_bandwidth=1TB/s --algorithm ";
  EXPECT_NEAR(time_of(line + "ring --dim -1") - time_of(line + "ring --dim 0"), 200, 1e-3);
  EXPECT_NEAR(time_of(line + "aiter --dim -1"), time_of(line + "aiter --dim 0"), 1e-3);
}

TEST(AiterCalls, MeetHandDerivedTimesOnIdeal) {
  const std::string line = "all-reduce --ranks 4 --shape 4000x5120 --dtype fp16 --algorithm aiter";
  const double stage = 3 * 10.24e6 / 50e3;
  EXPECT_NEAR(time_of(line), 2 * stage, 1e-3);
  EXPECT_NEAR(time_of(line + " --write-mode yes"), 2 * stage, 1e-3);
  EXPECT_NEAR(time_of(line + " --stages 1"), 4 * stage, 1e-3);
  EXPECT_NEAR(time_of(line + " --quant fp8"), stage + stage / 2 * 130 / 128, 1e-3);
  const std::string with_memory = line + " --set device.memory_bandwidth=1TB/s";
  EXPECT_NEAR(time_of(with_memory + " --buffers staged") - time_of(with_memory), 81.92, 1e-3);
}

TEST(FusedNorms, SaveTheNormsPassesOverMemory) {
  // 100 MB are read and written twice, at 1 TB/s. Fused, a rank passes twice over its quarter.
  const std::string line =
      "ar-norm --ranks 4 --tokens 10000 --hidden 5000 --algorithm two-shot --set device.memory_bandwidth=1TB/s "
      "--schedule ";
  EXPECT_NEAR(time_of(line + "serial"), 3000 + 400, 0.02);
  EXPECT_NEAR(time_of(line + "split"), 3000 + 100, 0.02);
  EXPECT_NEAR(time_of(line + "fused"), 3000 + 50, 0.02);
}

TEST(FusedNorms, TakeAsLongWhetherOrNotTheirAlgorithmIsNamed) {
  // Two barriers of 3 us are paid, whether or not the algorithm is named.
  const std::string small = "ar-norm --ranks 4 --tokens 1 --hidden 1000 --schedule fused";
  const std::string barriers = " --set overlap.barrier=3us";
  EXPECT_NEAR(time_of(small + barriers), time_of(small + " --algorithm one-shot") + 6, 1e-6);
  const std::string large = "ar-norm --system a100-sxm --tokens 4096 --hidden 4096 --schedule fused";
  EXPECT_EQ(time_of(large), time_of(large + " --algorithm two-shot"));
}

TEST(FusedNorms, AreNoSlowerOnAFasterLink) {
  for (const char* flags : {"split", "fused", "fused --algorithm ring", "fused --ranks 16"}) {
    for (const int tokens : {16, 128, 256}) {
      double before = unlimited;
      for (const double factor : {0.5, 0.75, 1.0, 1.25, 1.5, 2.0}) {
        const std::string line =
            fmt::format("ar-norm --system h100-sxm --hidden 8192 --tokens {} --set link.bandwidth={}x --schedule {}",
                        tokens, factor, flags);
        EXPECT_LE(time_of(line), before * 1.001) << line;
        before = time_of(line);
      }
    }
  }
}

TEST(MoeLayers, AreNoSlowerInANarrowerDtype) {
  for (const int ranks : {1, 8}) {
    for (const int tokens : {1, 512, 16384}) {
      const std::string line = fmt::format(
          "moe --system b200-sxm --ranks {} --tokens {} --hidden 4096 --ffn 1536 --experts 128 --top-k 8 --routing "
          "balanced --schedule serial --dtype ",
          ranks, tokens);
      EXPECT_LE(time_of(line + "fp8-block"), time_of(line + "bf16") * (1 + 1e-6)) << line;
    }
  }
}

TEST(MoeLayers, TimeEachLoggedStepWithItsOwnImbalance) {
  // A row takes 0.6 us. Where all 2 x 1000 go to one expert, its rank takes 1200 us, whichever that is.
  const Scratch scratch;
  const auto time_with = [&](const std::string& steps) {
    return time_of(
        "moe --ranks 2 --tokens 1000 --top-k 1 --hidden 5000 --ffn 2000 --schedule serial --set "
        "link.bandwidth=1e6x --routing " +
        scratch.write("steps.json", R"({"logical_count": [)" + steps + "]}"));
  };
  EXPECT_NEAR(time_with("[[8000, 0]], [[0, 0]], [[0, 8000]]"), 1200, 0.5);
  // One step in twenty is that skewed, and the others are balanced up to chance.
  std::string steps = "[[0, 8000]]";
  for (int step = 1; step < 20; ++step) steps += ", [[4000, 4000]]";
  EXPECT_NEAR(time_with(steps), 0.05 * 1200 + 0.95 * time_with("[[4, 4]]"), 0.5);
  // Steps of one token are as uneven as can be, by chance alone.
  steps = "[[1, 0]], [[0, 1]]";
  for (int step = 0; step < 8; ++step) steps += ", " + steps;
  EXPECT_NEAR(time_with(steps) / time_with("[[4, 4]]"), 1, 0.05);
}

TEST(MoeLayers, TakeTheFasterDispatchInEachSchedule) {
  for (const int tokens : {64, 256, 257, 1024}) {
    const std::string line = fmt::format(
        "moe --system h100-sxm --ranks 32 --tokens {} --hidden 7168 --ffn 2048 --experts 256 --top-k 8 --routing "
        "balanced",
        tokens);
    const Prediction open = predict_line(line);
    const Prediction normal = predict_line(line + " --dispatch normal");
    const Prediction direct = predict_line(line + " --dispatch low-latency");
    for (size_t index = 0; index < open.schedules.size(); ++index) {
      EXPECT_NEAR(open.schedules[index].time / std::min(normal.schedules[index].time, direct.schedules[index].time), 1,
                  1e-6)
          << line;
    }
  }
}

TEST(GroupedMatmuls, InHiFloat8AreWidenedWhereTheDeviceLacksIt) {
  // The 1000 x 2 x 5000 x 1000 FLOP run at bf16's 100 TFLOP/s, and not at the rate of another 8-bit dtype.
  const Scratch scratch;
  const std::string system =
      scratch.write("system.json", R"({"format": "fusesim-system", "version": 1, "name": "narrow", "base": "ideal",
          "device": {"rate": {"hif8": 0, "fp8": 2, "int8": 2}}})");
  const std::string line =
      "a2av-gmm --ranks 1 --tokens 1000 --hidden 5000 --n 1000 --experts 1 --top-k 1 --dtype hif8 --system " + system;
  EXPECT_NEAR(time_of(line), 100, 1e-3);
  EXPECT_THAT(predict_line(line).warnings, testing::Contains(HasSubstr("has no HiFloat8")));
}

}  // namespace
}  // namespace fusesim::test
