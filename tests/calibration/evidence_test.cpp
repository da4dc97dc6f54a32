#include <fmt/core.h>

#include "fusesim/calibration/calibrate.hpp"
#include "fusesim/models/system/system_file.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

class Earned : public testing::Test {
 protected:
  /// Writes the log of an all-reduce that takes 20 us plus its bytes at a bus bandwidth of `bus` bytes per second.
  std::string log_of(const std::string& name, const std::string& device, int ranks, int on_node, double bus) const {
    std::string text;
    for (int rank = 0; on_node > 0 && rank < ranks; ++rank)
      text += fmt::format("# Rank {0} Pid {0} on n{1} device {2} [0x{2}] {3}\n", rank, rank / on_node, rank % on_node,
                          device);
    const double factor = 2.0 * (ranks - 1) / ranks;
    for (int64_t bytes = 4096; bytes <= 1 << 30; bytes *= 4) {
      const double time = 20e-6 + factor * static_cast<double>(bytes) / bus;
      const double rate = static_cast<double>(bytes) / time / 1e9;
      text +=
          fmt::format("{} {} float sum -1 {:.2f} {:.2f} {:.2f} 0\n", bytes, bytes / 4, time * 1e6, rate, rate * factor);
    }
    return scratch.write(name, text);
  }

  static Calibration fitted(const std::vector<std::string>& inputs, const std::string& base = "",
                            const std::string& name = "fitted", const LogHints& hints = {}) {
    Catalog catalog;
    return calibrate({inputs, base, name, {}, {}, hints}, catalog, worker());
  }

  std::string saved(const Calibration& result, const std::string& name = "fitted.json") const {
    return scratch.write(name, to_json(result.system));
  }

  static Evidence evidence_of(const std::string& line) { return predict_line(line).schedules.back().evidence; }

  Scratch scratch;
};

TEST_F(Earned, TheInputsDeviceChoosesTheBase) {
  const std::string a100 = log_of("a.log", "NVIDIA A100-SXM4-80GB", 8, 8, 220e9);
  const std::string h100 = log_of("h.log", "NVIDIA H100 80GB HBM3", 8, 8, 450e9);
  EXPECT_EQ(fitted({a100}).base.name, "a100-sxm");
  EXPECT_THAT(error_of([&] { fitted({a100}, "h100-sxm"); }), HasSubstr("--base a100-sxm"));
  EXPECT_THAT(error_of([&] { fitted({h100}, "h800-sxm"); }), HasSubstr("--base h100-sxm"));
  EXPECT_THAT(error_of([&] { fitted({a100, h100}, "h100-sxm"); }), HasSubstr("each kind of device"));
  EXPECT_THAT(error_of([&] { fitted({log_of("x.log", "Some GPU", 8, 8, 220e9)}); }), HasSubstr("as --base"));
  const std::string on_pcie = log_of("p.log", "NVIDIA A100 80GB PCIe", 8, 8, 20e9);
  EXPECT_THAT(error_of([&] { fitted({on_pcie}, "h100-sxm"); }), HasSubstr("--base a100-sxm"));
  EXPECT_THAT(error_of([&] { fitted({a100, on_pcie}); }), HasSubstr("each kind of device"));
  const std::string table = scratch.write("t.csv", "op,system,bytes,time_us\nall-reduce,a100-sxm,1048576,40\n");
  EXPECT_THAT(error_of([&] { fitted({table}, "b200-sxm"); }), HasSubstr("--base a100-sxm"));
}

TEST_F(Earned, TheLogsTellTheSizeOfANode) {
  const std::string device = "NVIDIA A100-SXM4-80GB";
  const std::string system = saved(fitted({log_of("4.log", device, 4, 4, 200e9), log_of("8.log", device, 8, 4, 40e9),
                                           log_of("16.log", device, 16, 0, 40e9)}));
  // 2 x 7/8 x 1 GiB at 40 GB/s.
  EXPECT_NEAR(time_of("all-reduce --ranks 8 --bytes 1GiB --system " + system) / 46996, 1, 0.05);
  EXPECT_EQ(evidence_of("all-reduce --ranks 8 --bytes 1GiB --system " + system), Evidence::validated);
  for (const char* flags :
       {"--ranks 8 --ranks-per-node 2 --bytes 1GiB", "--ranks 12 --bytes 1GiB", "--ranks 8 --bytes 1.5GiB"})
    EXPECT_EQ(evidence_of(fmt::format("all-reduce {} --system {}", flags, system)), Evidence::extrapolated) << flags;
}

TEST_F(Earned, APlacementThatMattersIsAskedFor) {
  for (const int ranks : {8, 16}) {
    const std::string log = log_of("slow.log", "", ranks, 0, 40e9);
    EXPECT_THAT(error_of([&] { fitted({log}, "a100-sxm"); }), HasSubstr("add --ranks-per-node"));
    EXPECT_EQ(fitted({log}, "a100-sxm", "fitted", {.ranks_per_node = 4}).system.link.ranks, 4);
  }
  EXPECT_THAT(error_of([&] { fitted({log_of("nics.log", "", 8, 0, 180e9)}, "h100-sxm"); }),
              HasSubstr("--ranks-per-node"));
  EXPECT_EQ(fitted({log_of("rack.log", "NVIDIA GB200", 16, 4, 180e9)}).system.link.ranks, 4);
  EXPECT_EQ(fitted({log_of("fast.log", "", 8, 0, 220e9)}, "a100-sxm").system.link.ranks, 8);
}

TEST_F(Earned, ValidatedHoldsForFiguresAndNotForAName) {
  const std::string gather = "all-gather --bytes 1MiB --system ";
  const std::string gemm = "gemm --m 4096 --n 4096 --k 4096 --system ";
  const auto file = [&](const std::string& figures) {
    return scratch.write(
        fmt::format("{}.json", figures.size()),
        R"({"format": "fusesim-system", "version": 1, "base": "h100-sxm", "name": "h100-sxm")" + figures + "}");
  };
  EXPECT_EQ(evidence_of(gather + file("")), Evidence::validated);
  EXPECT_EQ(evidence_of(gather + file(R"(, "link.bandwidth": "45GB/s")")), Evidence::extrapolated);
  EXPECT_EQ(evidence_of(gemm + file(R"(, "link.bandwidth": "45GB/s")")), Evidence::validated);
  EXPECT_EQ(evidence_of(gemm + file(R"(, "device.power": "500W")")), Evidence::extrapolated);
  EXPECT_EQ(evidence_of(gather + file(R"(, "device.memory_bandwidth": "100GB/s")")), Evidence::extrapolated);

  const std::string again = saved(fitted({log_of("h.log", "NVIDIA H100 80GB HBM3", 8, 8, 100e9)}, "", "h100-sxm"));
  EXPECT_EQ(evidence_of(gather + again), Evidence::extrapolated);
  EXPECT_EQ(evidence_of("all-reduce --bytes 1MiB --system " + again), Evidence::validated);
}

class Anchored : public Earned {
 protected:
  std::string anchored_on(const std::string& rows) const {
    return saved(fitted({scratch.write("t.csv", "op,schedule,m,n,k,time_us,serial_us\n" + rows)}, "h100-sxm"));
  }
};

TEST_F(Anchored, AKernelNeverBeatsItsGemm) {
  const std::string system =
      anchored_on("gemm-rs,epilogue,1024,8192,28672,160,175\ngemm-rs,epilogue,16384,8192,28672,1650,2150\n");
  for (const char* shape : {"--ranks 2 --m 2048 --n 4096 --k 8192", "--m 1024 --n 8192 --k 28672 --tile 128x128"}) {
    const Prediction prediction =
        predict_line(fmt::format("gemm-rs {} --schedule epilogue --system {}", shape, system));
    EXPECT_GT(prediction.schedules.back().time / prediction.gemm, 0.95) << shape;
  }
}

TEST_F(Anchored, ItsOwnPartsAsMeasuredChangeNothing) {
  const std::string line =
      "ag-gemm --m 1024 --n 57344 --k 8192 --schedule tile-signal --system " +
      anchored_on("ag-gemm,tile-signal,1024,57344,8192,500,520\nag-gemm,tile-signal,8192,57344,8192,2000,2300\n");
  const Prediction plain = predict_line(line);
  const Prediction told = predict_line(fmt::format("{} --measured gemm={}us", line, in_microseconds(plain.gemm)));
  EXPECT_NEAR(told.schedules[0].time / plain.schedules[0].time, 1, 1e-3);
  EXPECT_NEAR(told.schedules[1].time / plain.schedules[1].time, 1, 1e-3);
  EXPECT_NEAR(in_microseconds(predict_line(line + " --measured gemm=400us,comm=200us").schedules[0].time), 600, 0.5);
  EXPECT_NEAR(in_microseconds(predict_line(line + " --measured gemm=30us,comm=35us").schedules[0].time), 65, 0.5);
}

TEST_F(Anchored, ANewCalibrationUnderItDropsIt) {
  const std::string system = anchored_on("ag-gemm,tile-signal,8192,57344,8192,2000,2300\n");
  const Calibration result = fitted({scratch.write("g.csv", "op,m,n,k,time_us\ngemm,8192,7168,8192,1770\n")}, system);
  EXPECT_THAT(result.system.kernel_anchors, testing::IsEmpty());
  EXPECT_THAT(result.warnings, testing::Contains(HasSubstr("no longer anchored")));
}

TEST(Intervals, AreWiderAcrossNodes) {
  const std::string line = "ag-gemm --system h200-sxm --m 8192 --n 8192 --k 8192 --schedule comm-sms --ranks ";
  const auto spread_on = [&](const char* ranks) { return predict_line(line + ranks).schedules.back().speedup_spread; };
  EXPECT_GT(spread_on("16"), spread_on("8"));
  EXPECT_GT(spread_on("64"), spread_on("16"));
}

}  // namespace
}  // namespace fusesim::test
