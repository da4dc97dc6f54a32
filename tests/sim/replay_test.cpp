#include "fusesim/sim/replay/replay.hpp"

#include <filesystem>

#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/replays.hpp"

namespace fusesim::test {
namespace {

using namespace replay;

Workload late_rank() { return workload_of(read_texts(late_rank_files()).trace); }

/// The `late_rank` workload, with 40 us added to the first kernel of `rank`.
Workload with_longer_gemm(int rank) {
  Workload workload = late_rank();
  const auto item = std::ranges::find(workload.graph.items, rank, [](const Item& each) { return each.slice.rank; });
  workload.graph.pieces[item->piece].ns += 40'000;
  return workload;
}

TEST_F(Replays, GrowWithAKernelOnlyOnTheCriticalPath) {
  EXPECT_NEAR(span_us(late_rank()), 300, 1e-6);
  EXPECT_NEAR(span_us(with_longer_gemm(1)), 340, 1e-6);
  EXPECT_NEAR(span_us(with_longer_gemm(0)), 300, 1e-6);
}

TEST_F(Replays, ScaleTheTransferAndNotTheWaiting) {
  EXPECT_NEAR(span_us(late_rank(), {{"set", "link.bandwidth=2x"}}), 200 + 25 + 50, 1e-6);
  EXPECT_NEAR(span_us(late_rank(), {{"set", "network.bandwidth=2x"}}), 300, 1e-6);
  EXPECT_NEAR(span_us(late_rank(), {{"set", "device.flops=2x"}}), 100 + 50 + 25, 1e-6);
  EXPECT_NEAR(span_us(late_rank(), {{"no-stragglers", ""}}), 100 + 50 + 40, 1e-6);
  EXPECT_NEAR(span_us(late_rank(), {{"overlap", "ideal"}}), 200 + 1 + 50, 1e-6);
  EXPECT_EQ(gains(late_rank(), {}, costs).front().flags, "--set device.flops=2x");
  EXPECT_THAT(error_of([&] { span_us(late_rank(), {{"system", "b200-sxm"}}); }), HasSubstr("--from"));
}

TEST_F(Replays, TakeAwayOverlapOrTheHost) {
  Workload overlapped = workload_of(
      read_texts({trace_of_rank(0, {kernel_event("gemm", 7, 0, 100), kernel_event("ncclKernel_AllReduce", 8, 10, 70)})})
          .trace);
  // On this system nothing contends.
  overlapped.system = std::string("ideal");
  EXPECT_NEAR(span_us(overlapped), 100, 1e-6);
  EXPECT_NEAR(span_us(overlapped, {{"overlap", "none"}}), 160, 1e-6);

  const Workload slow_host =
      workload_of(read_texts({trace_of_rank(0, {launch_event(0, 1), kernel_event("gemm", 7, 5, 15, 1),
                                                launch_event(100, 2), kernel_event("gemm", 7, 105, 115, 2)})})
                      .trace);
  EXPECT_NEAR(span_us(slow_host, {{"set", "device.flops=2x"}}), 105, 1e-6);
  EXPECT_NEAR(span_us(slow_host, {{"launch", "graph"}}), 10 + 1 + 10, 1e-6);
}

TEST_F(Replays, BlockTheHostUntilEveryStreamOrItsCopyIsDone) {
  const Workload two_streams = workload_of(
      read_texts({trace_of_rank(0, {launch_event(0, 1), launch_event(0, 2), kernel_event("gemm", 7, 5, 1000, 1),
                                    kernel_event("add", 8, 5, 1001, 2), host_event("cudaDeviceSynchronize", 2, 1001),
                                    launch_event(1001, 3), kernel_event("gemm", 8, 1006, 1106, 3)})})
          .trace);
  EXPECT_NEAR(span_us(two_streams, {{"set", "device.memory_bandwidth=4x"}}), 995 + 5 + 100, 1e-6);

  const Workload copied =
      workload_of(read_texts({trace_of_rank(0, {launch_event(0, 1), kernel_event("gemm", 7, 5, 1005, 1),
                                                host_event("cudaMemcpy", 2, 1010, R"("correlation":2)"),
                                                kernel_event("copy", 7, 1005, 1010, 2), launch_event(1010, 3),
                                                kernel_event("add", 7, 1015, 1115, 3)})})
                      .trace);
  EXPECT_NEAR(span_us(copied, {{"set", "device.flops=2x"}}), 1110 - 500, 1e-6);
}

TEST_F(Replays, FuseAProductWithTheSumOfItsResult) {
  const std::string operands =
      R"("Input Dims":[[8192,4096],[4096,8192]],"Input type":["c10::BFloat16","c10::BFloat16"])";
  const std::string result = R"("Input Dims":[[8192,8192]],"Input type":["c10::BFloat16"])";
  const Workload workload = workload_of(
      read_texts({trace_of_rank(0, {host_event("aten::mm", 0, 2, operands), launch_event(0.5, 1),
                                    host_event("nccl:all_reduce", 3, 5, result), launch_event(3.5, 2),
                                    kernel_event("gemm", 7, 10, 710, 1), kernel_event("ncclKernel", 8, 710, 1210, 2)})})
          .trace);
  const std::string fused = "gemm-ar --system h100-sxm --ranks 2 --m 8192 --n 8192 --k 8192";
  EXPECT_NEAR(span_us(workload, {{"fuse", ""}}),
              1200 * predicted_us(fused) / predicted_us(fused + " --schedule serial"), 0.01);
  EXPECT_LT(span_us(workload, {{"fuse", ""}}), 1200);
  EXPECT_EQ(fusable_shares(workload), std::pair(1.0, 1.0));
}

TEST_F(Replays, OfASimulationComeNearSimulatingOnTheOtherSystem) {
  for (const std::string op : {"ag-gemm", "gemm-rs", "gemm-ar"}) {
    const std::string line = op + " --m 8192 --n 28672 --k 8192 --schedule serial --system ";
    Workload workload =
        workload_of(analyse(predicted_timeline(predict(query_of(line + "h100-sxm"), worker()), worker())));
    workload.system = std::string("h100-sxm");
    for (const std::string system : {"h100-sxm", "h800-sxm", "b200-sxm", "a100-sxm"})
      EXPECT_NEAR(span_us(workload, {{"system", system}}) / predicted_us(line + system), 1, 0.03) << op << system;
  }
}

TEST_F(Replays, OfAnOverlappedScheduleComeNearSimulatingItOnTheOtherSystem) {
  for (const std::string schedule :
       {"gemm-rs --schedule ring", "gemm-rs --schedule chunked", "ag-gemm --schedule ring"}) {
    const std::string line = schedule + " --m 8192 --n 28672 --k 8192 --system ";
    // Without its query the trace is replayed as a profile is.
    Workload workload =
        workload_of(analyse(predicted_timeline(predict(query_of(line + "h100-sxm"), worker()), worker())));
    workload.system = std::string("h100-sxm");
    for (const std::string system : {"h200-sxm", "h800-sxm", "b200-sxm"})
      EXPECT_NEAR(span_us(workload, {{"system", system}}) / predicted_us(line + system), 1, 0.05) << line << system;
    EXPECT_NEAR(
        span_us(workload, {{"set", "link.bandwidth=2x"}}) / predicted_us(line + "h100-sxm --set link.bandwidth=2x"), 1,
        0.05)
        << line;
  }
}

TEST_F(Replays, OfPublicProfilesKeepTheirSpanAndFollowTheirCriticalKernel) {
  if (measurement_path("").empty()) GTEST_SKIP() << "the public traces are not here";
  for (const auto& entry : std::filesystem::directory_iterator(measurement_path("traces"))) {
    if (entry.path().extension() == ".tsv") continue;
    Workload workload = read(entry.path());
    const double span = span_us(workload);
    EXPECT_NEAR(span / in_microseconds(*workload.measured), 1, 0.02) << entry.path();
    const Timing timing = time_moments(workload.graph);
    const Item& last =
        *std::ranges::max_element(workload.graph.items, {}, [&](const Item& item) { return timing.ns[item.end]; });
    workload.graph.pieces[last.piece].ns += 1e6;
    EXPECT_NEAR(span_us(workload), span + 1000, 0.01) << entry.path();
  }
  const Workload on_h100 = read(measurement_path("traces/qwen15_05b_h100.json.gz"));
  const Workload on_mi300x = read(measurement_path("traces/qwen15_05b_mi300x.json.gz"));
  EXPECT_NEAR(span_us(on_h100, {{"system", "mi300x"}}) / span_us(on_mi300x), 1, 0.1);
}

}  // namespace
}  // namespace fusesim::test
