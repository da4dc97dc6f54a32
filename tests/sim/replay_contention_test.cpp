#include <nlohmann/json.hpp>
#include <random>

#include "fusesim/sim/replay/graph_plan.hpp"
#include "fusesim/sim/replay/machine_change.hpp"
#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/replays.hpp"

namespace fusesim::test {
namespace {

class ContendingReplays : public Replays {
 protected:
  /// A profile of one of two ranks on `ideal`, whose system file also has the members `more`.
  Workload on_ideal(const std::vector<std::string>& events, const std::string& more = "") {
    const std::string system =
        scratch.write("own.json", R"({"format": "fusesim-system", "version": 1, "base": "ideal")" + more + "}");
    return read(scratch.write("profile.json", trace_of_rank(0, events)), {{"from", system}});
  }

  static std::string sum(int stream, double start, double end, int correlation = 0) {
    return kernel_event("ncclKernel_AllReduce", stream, start, end, correlation);
  }

  static std::string stream_wait(double start) { return host_event("cudaStreamWaitEvent", start, start + 0.5); }

  Flags as_graphs{{"launch", "graph"}};
};

TEST_F(ContendingReplays, ShareAWireAmongCollectivesThatComeTogether) {
  // With no host both start at once, and each gets half of the link.
  const Workload apart = on_ideal({launch_event(0, 1), sum(8, 5, 105, 1), launch_event(500, 2), sum(9, 505, 605, 2)});
  EXPECT_NEAR(span_us(apart), 600, 1e-6);
  EXPECT_NEAR(span_us(apart, as_graphs), 200, 1e-3);
}

TEST_F(ContendingReplays, TakeOutTheSharingThatWasRecorded) {
  // Each ran alone for 50 us and at half its rate for 50, so it takes 75 alone, and both together take 150.
  const Workload overlapping =
      on_ideal({launch_event(0, 1), sum(8, 5, 105, 1), launch_event(50, 2), sum(9, 55, 155, 2)});
  EXPECT_NEAR(span_us(overlapping, as_graphs), 150, 1.5);
  // At twice the rate the first has ended before the second begins.
  EXPECT_NEAR(span_us(overlapping, {{"set", "link.bandwidth=2x"}}), 50 + 37.5, 0.5);
}

TEST_F(ContendingReplays, FreeAKernelOfWhatATransferTookFromIt) {
  // The transfer takes 50 GB/s each way of 1 TB/s, and a kernel beside it takes 1 + 10 x 5% times as long.
  const std::string interference = R"(, "device.memory_bandwidth": "1TB/s", "overlap.kernel_interference": 10)";
  // So in the transfer's 300 us the GEMM did the work of 200, and alone it takes 900.
  const Workload beside = on_ideal({kernel_event("gemm", 7, 0, 1000), sum(8, 100, 400)}, interference);
  EXPECT_NEAR(span_us(beside, {{"overlap", "ideal"}}), 900, 1);
  EXPECT_NEAR(span_us(beside, {{"overlap", "none"}}), 900 + 300, 1);
  // At twice the rate the GEMM takes twice as long for 150 us, and loses 75.
  EXPECT_NEAR(span_us(beside, {{"set", "link.bandwidth=2x"}}), 900 + 75, 1);
  EXPECT_NEAR(span_us(beside, {{"set", "network.bandwidth=2x"}}), 1000, 1e-6);
}

TEST_F(ContendingReplays, BelieveAKernelThatAlsoRanAlone) {
  // The system would take 100 us from the first GEMM, as above, but the second shows that it lost only 50.
  const std::string interference = R"(, "device.memory_bandwidth": "1TB/s", "overlap.kernel_interference": 10)";
  const auto alone_us = [&](double second_us) {
    return span_us(on_ideal({kernel_event("gemm", 7, 0, 1000), sum(8, 100, 400),
                             kernel_event("gemm", 7, 1000, 1000 + second_us)},
                            interference),
                   {{"overlap", "ideal"}}) -
           second_us;
  };
  EXPECT_NEAR(alone_us(950), 950, 2);
  EXPECT_NEAR(alone_us(1000), 1000, 1e-3);
  // A GEMM of another size is no evidence.
  EXPECT_NEAR(alone_us(100), 900, 1);
}

TEST_F(ContendingReplays, FindTheTimesAloneThatPredictBeganWith) {
  const std::string line = "gemm-rs --m 8192 --n 8192 --k 28672 --schedule chunked --system h100-sxm";
  Workload workload = replay::workload_of(analyse(predicted_timeline(predict(query_of(line), worker()), worker())));
  workload.system = std::string("h100-sxm");
  const replay::Replayed alone = replay::replay(workload, {{"overlap", "none"}}, costs);
  std::vector<int> chunks;
  for (const replay::Item& item : workload.graph.items) {
    if (item.slice.rank == 0 && workload.recorded[item.slice].kind == SliceKind::compute) chunks.push_back(item.piece);
  }
  // Nothing ran beside the first chunk, and a reduce-scatter ran beside the second.
  const double first = workload.graph.pieces.at(chunks.at(0)).ns;
  EXPECT_GT(workload.graph.pieces.at(chunks.at(1)).ns, 1.1 * first);
  EXPECT_NEAR(alone.graph.pieces.at(chunks.at(1)).ns / first, 1, 0.03);
}

TEST_F(ContendingReplays, KeepAWaitThatDelayedNothing) {
  // The second sum's data was ready at 1010, long before its stream was.
  const Workload queued =
      on_ideal({stream_wait(0), launch_event(1, 1), sum(8, 5, 1505, 1), launch_event(2, 2),
                kernel_event("gemm", 7, 10, 1010, 2), stream_wait(4), launch_event(5, 3), sum(8, 1505, 11505, 3),
                launch_event(7, 4), kernel_event("gemm", 7, 1010, 1610, 4)});
  EXPECT_NEAR(span_us(queued, {{"set", "link.bandwidth=10x"}}), 1005 + 1 + 1000, 1e-3);

  // The last GEMM waits for the sum, which had long ended.
  const Workload awaited = on_ideal({stream_wait(0), launch_event(1, 1), sum(8, 10, 110, 1), launch_event(2, 2),
                                     kernel_event("gemm", 7, 20, 520, 2), stream_wait(4), launch_event(5, 3),
                                     kernel_event("gemm", 7, 520, 720, 3)});
  EXPECT_NEAR(span_us(awaited, {{"set", "link.bandwidth=0.1x"}}), 1000 + 1 + 200, 1e-3);
}

TEST_F(ContendingReplays, LetAKernelPassACollectiveThatItDoesNotWaitFor) {
  // Only the slow host kept the GEMM from running beside the sum.
  const Workload unawaited = on_ideal({stream_wait(0), launch_event(1, 1), sum(8, 6, 106, 1), launch_event(500, 2),
                                       kernel_event("gemm", 7, 505, 605, 2)});
  EXPECT_NEAR(span_us(unawaited, as_graphs), 100, 1e-3);
}

TEST_F(ContendingReplays, NameASlowLinkAndMendIt) {
  const auto diagnosed = [&](double slow_us) {
    std::vector<std::string> files;
    for (int rank = 0; rank < 6; ++rank) {
      const int first = rank / 2 * 2;
      const std::string group = fmt::format("[{}, {}]", first, first + 1);
      files.push_back(trace_of_rank(
          rank, {kernel_event("gemm", 7, 0, 100), all_reduce_event(100, 100 + (first == 2 ? slow_us : 300), 2, group)},
          6));
    }
    return replay::diagnose(read_texts(files).trace, &costs);
  };
  const replay::Change best = diagnosed(900).changes.at(0);
  EXPECT_EQ(best.flags, "--no-slow-links");
  EXPECT_THAT(best.name, HasSubstr("ranks 2, 3, 3.0x slower than the others"));
  EXPECT_NEAR(best.speedup, 1000.0 / 400, 1e-6);
  for (const replay::Change& change : diagnosed(330).changes) EXPECT_NE(change.flags, "--no-slow-links");
}

TEST_F(ContendingReplays, FindLinksThatAreAllSlowByTheModel) {
  const double slow_us = 4 * predicted_us("all-reduce --system h100-sxm --ranks 2 --bytes 64MiB");
  std::vector<std::string> files;
  files.reserve(4);
  for (int rank = 0; rank < 4; ++rank) {
    files.push_back(trace_of_rank(rank, {all_reduce_event(0, slow_us, 2, rank < 2 ? "[0, 1]" : "[2, 3]")}, 4,
                                  devices_header("H100 80GB HBM3", 8)));
  }
  const replay::Change best = replay::diagnose(read_texts(files).trace, &costs).changes.at(0);
  EXPECT_THAT(best.name, HasSubstr("4.0x slower than predicted, and 1 more"));
  EXPECT_NEAR(best.speedup, 4, 1e-3);
}

TEST_F(ContendingReplays, GiveAVerdictAfterEveryChangeThatTheyList) {
  const Workload workload = replay::workload_of(read_texts(late_rank_files()).trace);
  for (const replay::Gain& gain : gains(workload, {}, costs)) {
    const replay::Verdict verdict = verdict_of(workload, replay::replay(workload, gain.what_if, costs));
    EXPECT_NEAR(verdict.span_ns(), 1e9 * gain.span.count(), 1) << gain.flags;
  }
}

TEST_F(ContendingReplays, HaveAnIntervalOnlyForWhatIsNotMeasured) {
  scratch.write("profile.json",
                trace_of_rank(0, {kernel_event("add", 7, 0, 1000)}, 1, devices_header("H100 80GB HBM3")));
  const auto answer = [&](const std::string& command) {
    return nlohmann::json::parse(scratch.run("fusesim " + command + " --json").out);
  };
  const nlohmann::json same = answer("replay profile.json");
  EXPECT_EQ(same["low_us"], same["high_us"]);
  EXPECT_EQ(same["bound"], "compute");
  EXPECT_THAT(answer("trace profile.json")["advice"].get<std::string>(), HasSubstr("memory bandwidth"));
  // The kernel gains all of the rate, or a fifth less in the logarithm.
  const nlohmann::json faster = answer("replay profile.json --set device.memory_bandwidth=2x");
  EXPECT_NEAR(faster["low_us"], 500, 1e-3);
  EXPECT_NEAR(faster["high_us"], 1000 * std::pow(0.5, 0.8), 1e-3);
  const nlohmann::json moved = answer("replay profile.json --system b200-sxm");
  EXPECT_LT(moved["low_us"], 0.98 * moved["time_us"].get<double>());
  EXPECT_GT(moved["high_us"], 1.02 * moved["time_us"].get<double>());

  const std::string query = "predict gemm-rs --m 4096 --n 4096 --k 8192 --schedule ring --system ";
  answer(query + "h100-sxm --trace own.json");
  for (const char* key : {"low_us", "high_us"})
    EXPECT_NEAR(answer("replay own.json --system b200-sxm")[key], answer(query + "b200-sxm")[key], 0.01);
}

/// Kernels and transfers on three streams of two ranks, with random waits for earlier ones.
replay::Graph random_graph(std::mt19937& random) {
  using replay::Piece;
  replay::Graph graph;
  std::map<std::pair<int, int>, int> last_ends;
  const auto below = [&](size_t count) { return static_cast<int>(random() % count); };
  for (int index = 0; index < 60; ++index) {
    const SliceId slice{below(2), below(3)};
    const Piece piece{slice.track == 0 ? Piece::Resource::flops : Piece::Resource::wire, 1000.0 + below(9000)};
    const replay::Item item{slice, graph.add_moment(0), graph.add_moment(0), graph.add_piece(piece)};
    graph.edges.push_back(
        {std::exchange(last_ends[{slice.rank, slice.track}], item.end), item.start, real(below(500))});
    for (int waits = below(3); waits > 0 && index > 0; --waits)
      graph.edges.push_back({graph.items[below(index)].end, item.start, real(below(500))});
    graph.edges.push_back({item.start, item.end, 0, replay::Edge::Cause::order, item.piece});
    graph.items.push_back(item);
  }
  return graph;
}

TEST_F(ContendingReplays, PropertyTheEngineAndTheLongestPathAgree) {
  std::mt19937 random(22);  // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed): tests are seeded.
  for (int trial = 0; trial < 20; ++trial) {
    replay::Graph graph = random_graph(random);
    replay::Contenders contenders{costs.system_of({{"system", "h100-sxm"}})};
    for (const replay::Piece& piece : graph.pieces) {
      const bool moves = piece.resource == replay::Piece::Resource::wire;
      contenders.demands.push_back({moves ? replay::Demand::Kind::link : replay::Demand::Kind::flops,
                                    {.wire_share = 0.8, .sms = 16, .pressure = 0.1, .yield = 0.2}});
    }
    const replay::GraphPlan lowered = plan_of(graph, time_moments(graph), contenders);
    const std::vector<engine::Span> spans = worker().run(lowered.plan);
    ASSERT_EQ(lowered.flows.size(), graph.items.size());
    for (const auto& [activity, piece] : lowered.flows) {
      const double contended = 1e9 * (spans[activity].end - spans[activity].start);
      EXPECT_GE(contended, graph.pieces[piece].ns - 1e-3);
      graph.pieces[piece].ns = contended;
    }
    const replay::Timing timing = time_moments(graph);
    for (const auto& [activity, piece] : lowered.flows)
      EXPECT_NEAR(1e9 * spans[activity].end, timing.ns[graph.items[piece].end], 1e-2);
  }
}

}  // namespace
}  // namespace fusesim::test
