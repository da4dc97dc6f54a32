#include <filesystem>

#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/replays.hpp"
#include "fusesim/traces/read/read_trace.hpp"

namespace fusesim::test {
namespace {

using Cause = replay::Verdict::Cause;

class Verdicts : public Replays {
 protected:
  replay::Diagnosis diagnosed(const std::vector<std::string>& files, std::optional<Range> window = {}) {
    return replay::diagnose(read_texts(files).trace, &costs, window);
  }

  /// Compute, communication, straggler and host, in microseconds.
  static auto splits_as(const std::vector<double>& microseconds) {
    std::vector<double> ns(microseconds.size());
    std::ranges::transform(microseconds, ns.begin(), [](double time) { return 1000 * time; });
    return testing::Pointwise(testing::DoubleNear(1), ns);
  }

  /// Ten kernels of 100 us, whose launches are so far apart.
  static std::string launched_every(double period) {
    std::vector<std::string> events;
    for (int index = 0; index < 10; ++index) {
      const double start = 10 + index * std::max(period, 100.0);
      events.push_back(launch_event(index * period, index + 1));
      events.push_back(kernel_event("gemm", 7, start, start + 100, index + 1));
    }
    return trace_of_rank(0, events, 1);
  }
};

TEST_F(Verdicts, BlameComputeIfTheHostRunsAhead) {
  const replay::Diagnosis diagnosis = diagnosed({launched_every(10)});
  EXPECT_THAT(diagnosis.verdict.value().ns, splits_as({1000, 0, 0, 0}));
  EXPECT_EQ(diagnosis.changes.at(0).flags, "--set device.flops=2x");
}

TEST_F(Verdicts, BlameAHostThatLaunchesTooSlowly) {
  const replay::Diagnosis diagnosis = diagnosed({launched_every(400)});
  EXPECT_THAT(diagnosis.verdict.value().ns, splits_as({100, 0, 0, 3600}));
  EXPECT_NEAR(diagnosis.verdict.value().idle_ns, 2'700'000, 1);
  const replay::Change& graphs = diagnosis.changes.at(0);
  EXPECT_EQ(graphs.flags, "--launch graph");
  EXPECT_NEAR(graphs.speedup, 3.7, 0.05);
  EXPECT_GT(graphs.low, 2.5);
}

TEST_F(Verdicts, GiveAFurtherChangeAnIntervalOfItsOwn) {
  // Whether graphs remove the stalls or not, faster kernels never lose.
  const Workload workload = replay::workload_of(read_texts({launched_every(5000)}).trace);
  const Flags graphs{{"launch", "graph"}};
  const replay::Change faster = best_changes(workload, graphs, gains(workload, graphs, costs), costs).at(0);
  EXPECT_NEAR(faster.speedup, 2, 0.05);
  EXPECT_NEAR(faster.low, 1, 0.01);
}

TEST_F(Verdicts, DoubtThatGraphsRemoveLongStalls) {
  const replay::Change graphs = diagnosed({launched_every(5000)}).changes.at(0);
  EXPECT_NEAR(graphs.speedup, 45.1, 0.5);
  EXPECT_NEAR(graphs.low, 1, 0.01);
}

TEST_F(Verdicts, BlameTheRankThatOthersWaitFor) {
  const auto rank = [](int number, double computed) {
    return trace_of_rank(number,
                         {kernel_event("gemm", 7, 0, computed), all_reduce_event(computed, 1050, 3, "[0, 1, 2]")}, 3);
  };
  const replay::Diagnosis diagnosis = diagnosed({rank(0, 200), rank(1, 200), rank(2, 1000)});
  EXPECT_THAT(diagnosis.verdict.value().ns, splits_as({200, 50, 800, 0}));
  EXPECT_EQ(diagnosis.verdict.value().late_rank, 2);
  EXPECT_EQ(diagnosis.changes.at(0).flags, "--no-stragglers");
}

TEST_F(Verdicts, OfAReplayWithoutStragglersAreOfTheQuickestRank) {
  const Workload workload = replay::workload_of(read_texts(late_rank_files()).trace);
  const replay::Replayed replayed = replay::replay(workload, {{"no-stragglers", ""}}, costs);
  EXPECT_THAT(verdict_of(workload, replayed).ns, splits_as({140, 50, 0, 0}));
}

TEST_F(Verdicts, BlameAStragglerWithAThirdOfThePath) {
  const replay::Verdict verdict = diagnosed(late_rank_files()).verdict.value();
  EXPECT_THAT(verdict.ns, splits_as({150, 50, 100, 0}));
  EXPECT_THAT(verdict.sentence(), HasSubstr("bound by a straggler, mostly rank 1"));
}

TEST_F(Verdicts, AreNotGivenOnAWindowWithoutWork) {
  EXPECT_FALSE(diagnosed({launched_every(10)}, Range{0, 5000}).verdict);
}

TEST_F(Verdicts, BlameCommunicationOnlyWithinItsWindow) {
  const auto rank = [](int number) {
    return trace_of_rank(number, {kernel_event("gemm", 7, 0, 100), all_reduce_event(100, 1000, 2, "[0, 1]")});
  };
  EXPECT_THAT(diagnosed({rank(0), rank(1)}).verdict.value().ns, splits_as({100, 900, 0, 0}));
  EXPECT_THAT(diagnosed({rank(0), rank(1)}, Range{20'000, 150'000}).verdict.value().ns, splits_as({80, 50, 0, 0}));
}

TEST_F(Verdicts, FindTheCauseOfASimulatedRun) {
  const auto bound = [](const std::string& flags) {
    const Query query = query_of("gemm-rs --system h100-sxm --ranks 4 --m 8192 --n 8192 " + flags);
    const Trace trace = analyse(predicted_timeline(query, query.op->schedules.front(), worker()));
    return replay::diagnose(trace, nullptr).verdict.value().bound();
  };
  EXPECT_EQ(bound("--k 32768"), Cause::compute);
  EXPECT_EQ(bound("--k 512"), Cause::communication);
  EXPECT_EQ(bound("--k 32768 --straggler 2:3"), Cause::straggler);
}

TEST_F(Verdicts, CountAPipelinesBubbleFromItsFirstStageToItsLast) {
  // Four like stages each work on four micro-batches, in a step of seven such times. The head makes the last longer.
  const Query query = query_of("model --system h100-sxm --config llama-3.1-8b --tp 1 --pp 4 --batch 4 --seq 2048");
  const Trace trace = analyse(predicted_timeline(query, query.op->schedules.front(), worker()));
  const replay::Verdict verdict = replay::diagnose(trace, nullptr).verdict.value();
  EXPECT_NEAR(verdict.idle_ns / verdict.span_ns(), 3.0 / 7, 0.02);
}

TEST_F(Verdicts, OfThePublicTracesAddUpToTheirSpans) {
  if (measurement_path("").empty()) GTEST_SKIP() << "the public traces are not here";
  const std::map<std::string, Cause> known{{"llm_b200_tp8_eager_rank0.json.gz", Cause::host},
                                           {"qwen15_05b_h100.json.gz", Cause::compute},
                                           {"ascend_hccl_x2", Cause::communication},
                                           {"straggler_pp4dp2_all_ranks.json.gz", Cause::straggler}};
  for (const auto& entry : std::filesystem::directory_iterator(measurement_path("traces"))) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".tsv")) continue;
    std::vector<std::string> warnings;
    const Trace trace = analyse(read_trace({entry.path()}, {}, warnings));
    const replay::Verdict verdict = replay::diagnose(trace, nullptr).verdict.value();
    EXPECT_NEAR(verdict.span_ns() / real(trace.work.size()), 1, 1e-3) << name;
    int64_t reached = trace.work.begin;
    for (const replay::PathStep& step : verdict.path.steps)
      ASSERT_EQ(std::exchange(reached, step.time.end), step.time.begin) << name;
    EXPECT_EQ(reached, trace.work.end) << name;
    EXPECT_TRUE(!known.contains(name) || verdict.bound() == known.at(name)) << name << ": " << verdict.sentence();
  }
}

TEST(TheCriticalPath, CrossesToTheRankThatCameLate) {
  std::vector<std::string> files = late_rank_files();
  // Now the early rank ends last.
  files[0].replace(files[0].find(R"("ts":260,"dur":40)"), 17, R"("ts":260,"dur":90)");
  const Trace trace = read_texts(files).trace;
  const replay::CriticalPath path = replay::critical_path(trace);
  EXPECT_THAT(path.part_ns, ElementsAre(200'000 + 90'000, 50'000, 0, 0, 0));
  EXPECT_EQ(path.steps.front().slice.rank, 1);
  EXPECT_EQ(path.steps.back().slice.rank, 0);
}

TEST(TheCriticalPath, FollowsRecordedWaitsAndTheHostsSynchronisation) {
  const std::string wait = R"({"ph":"X","cat":"cuda_sync","name":"Stream Wait Event","pid":0,"tid":8,"ts":3,"dur":1,
                               "args":{"stream":8,"wait_on_stream":7,"wait_on_cuda_event_record_corr_id":2,"correlation":3}})";
  const Trace trace =
      read_texts({trace_of_rank(0, {launch_event(0, 1), kernel_event("a", 7, 2, 100, 1), wait, launch_event(5, 4),
                                    kernel_event("b", 8, 150, 200, 4), host_event("cudaDeviceSynchronize", 7, 205),
                                    launch_event(299, 5), kernel_event("c", 7, 303, 400, 5)})})
          .trace;
  // The host wakes 5 us after b, and c starts 98 us later. The 50 us before b are too long for a latency.
  EXPECT_THAT(replay::critical_path(trace).part_ns, ElementsAre(98'000 + 50'000 + 97'000, 0, 0, 148'000, 5'000));
}

}  // namespace
}  // namespace fusesim::test
