#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/traces/analysis/figures.hpp"

namespace fusesim::test {
namespace {

using testing::ElementsAre;

TEST(Collectives, TakeTheirShortestRanksTimeAndBlameThatRank) {
  const Trace trace = read_texts(late_rank_files()).trace;
  ASSERT_EQ(trace.collectives.size(), 1);
  const TracedCollective& call = trace.collectives.front();
  EXPECT_EQ(call.op, "all-reduce");
  EXPECT_EQ(call.bytes, 1'000'000);
  EXPECT_EQ(call.transfer_ns, 50'000);
  EXPECT_NEAR(call.bus_bandwidth(), 20e9, 1);
  const Overlap early = figures_of(trace, 0, trace.time).overlap;
  EXPECT_EQ(early.in(State::exposed_by_a_peer), 100'000);
  EXPECT_EQ(early.in(State::exposed), 50'000);
  const auto stragglers = stragglers_in(trace, same_window(trace, trace.time));
  ASSERT_EQ(stragglers.size(), 1);
  EXPECT_EQ(stragglers[0].rank, 1);
  EXPECT_EQ(stragglers[0].caused_ns, 100'000);
}

TEST(Collectives, AreMatchedByTheirEndsWhereOneRankLacksSome) {
  const std::string record =
      R"(,"Collective name":"_allgather_base","In msg nelems":100,"Out msg nelems":200,"dtype":"BFloat16","Group size":2)";
  const Trace trace = read_texts({trace_of_rank(0, {kernel_event("ncclKernel", 7, 0, 100, 0, record),
                                                    kernel_event("ncclKernel", 7, 500, 600, 0, record)}),
                                  trace_of_rank(1, {kernel_event("ncclKernel", 7, 570, 601, 0, record)})})
                          .trace;
  ASSERT_EQ(trace.collectives.size(), 2);
  EXPECT_EQ(trace.collectives[0].members.size(), 1);
  EXPECT_EQ(trace.collectives[1].transfer_ns, 31'000);
  EXPECT_EQ(trace.collectives[1].bytes, 400);
}

TEST(Collectives, AlignTheClocksOfRanks) {
  std::array<std::vector<std::string>, 2> events;
  for (const double start : {1000, 11000, 21000}) {
    events[0].push_back(kernel_event("ncclKernel_AllReduce", 7, start, start + 100));
    events[1].push_back(kernel_event("ncclKernel_AllReduce", 7, start + 3060, start + 3100));
  }
  const auto read = read_texts({trace_of_rank(0, events[0]), trace_of_rank(1, events[1])});
  EXPECT_THAT(read.warnings, ElementsAre(HasSubstr("clocks differ by up to 3000.0 us")));
  ASSERT_EQ(read.trace.collectives.size(), 3);
  EXPECT_EQ(figures_of(read.trace, 0, read.trace.time).overlap.in(State::exposed_by_a_peer), 3 * 60'000);
}

TEST(Exposure, IsBlamedOnTheHostUntilItLaunchesAndOnNothingAtTheEnd) {
  const Trace trace =
      read_texts({trace_of_rank(0, {kernel_event("ncclKernel", 20, 0, 100), launch_event(70, 1),
                                    kernel_event("gemm", 7, 100, 120, 1), kernel_event("ncclKernel", 20, 110, 160)})})
          .trace;
  const Overlap overlap = figures_of(trace, 0, trace.time).overlap;
  EXPECT_EQ(overlap.in(State::exposed_by_the_host), 70'000);
  EXPECT_EQ(overlap.in(State::exposed), 30'000);
  EXPECT_EQ(overlap.in(State::overlapped), 10'000);
  EXPECT_EQ(overlap.in(State::exposed_at_the_end), 40'000);
}

TEST(Windows, CutSlicesAndFollowWhatAStepLaunched) {
  const Trace trace = read_texts(late_rank_files()).trace;
  const RankFigures part = figures_of(trace, 0, {100'000, 120'000});
  EXPECT_EQ(part.kernels, 2);
  EXPECT_EQ(part.overlap.compute_ns(), 10'000);
  EXPECT_THAT(steps_of(trace), ElementsAre(3, 4));
  EXPECT_THAT(step_windows(trace, 4), ElementsAre(Range{260'000, 300'000}, Range{260'000, 310'000}));
  EXPECT_THAT(error_of([&] { step_windows(trace, 5); }), HasSubstr("steps 3 to 4"));
}

TEST(TimelineProperty, DepthsNeverOverlapAndPhasesMatchACountByTheNanosecond) {
  constexpr int length = 60;
  for_all([] {
    Track track;
    for (int64_t count = draw(1, 12); count > 0; --count) {
      const int64_t start = draw(0, length - 1);
      track.slices.push_back(
          {start, draw(start, length), draw(0, 1) == 0 ? SliceKind::compute : SliceKind::communication});
    }
    nest(track);
    int64_t exposed = 0;
    for (int64_t time = 0; time < length; ++time) {
      std::set<int> depths;
      std::set<SliceKind> kinds;
      for (const Slice& slice : track.slices) {
        if (!slice.time().contains(time)) continue;
        expect(depths.insert(slice.depth).second, "two slices share a depth");
        kinds.insert(slice.kind);
      }
      exposed += kinds == std::set{SliceKind::communication} ? 1 : 0;
    }
    expect(measure_overlap({0, "", {track}}).exposed_ns() == exposed, "the exposed time differs");
  });
}

}  // namespace
}  // namespace fusesim::test
