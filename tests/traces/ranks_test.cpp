#include <fmt/core.h>

#include "fusesim/base/text.hpp"
#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/traces/analysis/figures.hpp"
#include "fusesim/traces/analysis/groups.hpp"
#include "fusesim/traces/read/read_trace.hpp"

namespace fusesim::test {
namespace {

using testing::ElementsAre;

/// Each rank's span, compute and exposed communication, in microseconds.
std::vector<std::array<int64_t, 3>> times_of(const Trace& trace) {
  std::vector<std::array<int64_t, 3>> times;
  for (int rank = 0; rank < std::ssize(trace.timeline.ranks); ++rank) {
    const RankFigures figures = figures_of(trace, rank, trace.time);
    times.push_back(
        {figures.span.size() / 1000, figures.overlap.compute_ns() / 1000, figures.overlap.exposed_ns() / 1000});
  }
  return times;
}

ReadTrace read_paths(const std::vector<std::string>& paths) {
  ReadTrace result;
  result.trace = analyse(read_trace(paths, {}, result.warnings));
  return result;
}

std::string plain_event(const std::string& name, int process, int thread, int start, int end) {
  return fmt::format(R"({{"ph":"X","name":"{}","pid":{},"tid":{},"ts":{},"dur":{}}})", name, process, thread, start,
                     end - start);
}

std::string name_event(const std::string& scope, const std::string& name, int process, int thread = 0) {
  return fmt::format(R"({{"ph":"M","name":"{}_name","pid":{},"tid":{},"args":{{"name":"{}"}}}})", scope, process,
                     thread, name);
}

auto late_rank_times() { return ElementsAre(ElementsAre(290, 140, 150), ElementsAre(300, 250, 50)); }

TEST(Ranks, CountOnceHoweverOftenTheirFileIsGiven) {
  const Scratch scratch;
  const std::string first = scratch.write("a.json", late_rank_files()[0]);
  scratch.write("b.json", late_rank_files()[1]);
  scratch.run("ln -s a.json link.json && gzip -k b.json && fusesim replay a.json --trace replayed.json");
  const ReadTrace read = read_paths({scratch.path(""), first});
  EXPECT_THAT(times_of(read.trace), late_rank_times());
  EXPECT_THAT(read.warnings, testing::UnorderedElementsAre(HasSubstr("link.json: this file is given twice"),
                                                           HasSubstr("a.json: this file is given twice"),
                                                           HasSubstr("is a copy of"), HasSubstr("fusesim wrote it")));
}

TEST(Ranks, HoldAllTheirCyclesWithoutTheTimeBetween) {
  const auto cycle = [](int rank, double start) {
    return trace_of_rank(rank, {launch_event(start, 1), kernel_event("gemm", 7, start, start + 100, 1),
                                kernel_event("ncclKernel_AllReduce", 20, start + 100, start + 130)});
  };
  const Trace trace = read_texts({cycle(1, 9e9), cycle(0, 10), cycle(0, 9e9), cycle(1, 10)}).trace;
  EXPECT_THAT(times_of(trace), ElementsAre(ElementsAre(260, 200, 60), ElementsAre(260, 200, 60)));
  EXPECT_EQ(trace.collectives.size(), 2);
  for (const Link& link : trace.timeline.links) {
    if (link.kind != Link::Kind::launch) continue;
    EXPECT_EQ(trace.timeline[link.from].start_ns, trace.timeline[link.to].start_ns);
  }
  EXPECT_THAT(error_of([&] { read_texts({cycle(0, 10), cycle(0, 50)}); }), HasSubstr("both of rank 0"));
  const std::string larger_job = trace_of_rank(0, {kernel_event("gemm", 7, 9e9, 9e9 + 100)}, 16);
  EXPECT_THAT(error_of([&] { read_texts({cycle(0, 10), larger_job}); }), HasSubstr("both of rank 0"));
}

TEST(Ranks, AreAllReadOrTheirFileIsNamed) {
  const std::vector<std::string> files = late_rank_files();
  EXPECT_THAT(times_of(read_texts({files[0] + "\n" + files[1]}).trace), late_rank_times());
  // Only the closing brace is lost.
  EXPECT_THAT(times_of(read_texts({files[0], files[1].substr(0, files[1].size() - 1)}).trace), late_rank_times());
  EXPECT_THAT(error_of([&] { read_texts({"[" + files[0] + "," + files[1] + "]"}); }), HasSubstr("a second trace"));
  const Scratch scratch;
  scratch.write("rank0.json", files[0]);
  scratch.write("rank0_settings.json", R"({"seed": 1})");
  for (const auto& [length, cause] :
       {std::pair{0, "it is empty"}, {20, "ends before its first slice"}, {700, "cut off"}}) {
    scratch.write("rank1.json", files[1].substr(0, length));
    EXPECT_THAT(error_of([&] { read_paths({scratch.path("")}); }), AllOf(HasSubstr("rank1.json"), HasSubstr(cause)));
  }
}

TEST(Ranks, OfJaxAreItsDevicesWithOnlyTheirStreams) {
  std::vector<std::string> events{name_event("process", "/host:CPU", 701), plain_event("jit_step", 701, 1, 0, 900)};
  for (const int device : {1, 2}) {
    events.insert(
        events.end(),
        {name_event("process", fmt::format("/device:GPU:{}", device - 1), device),
         name_event("thread", "Stream #13(Compute)", device, 13),
         name_event("thread", "Stream #40(Compute)", device, 40), name_event("thread", "XLA Ops", device, 99),
         plain_event("loop_broadcast_fusion", device, 13, 10, 110), plain_event("MemcpyD2D", device, 13, 200, 210),
         plain_event("ncclDevKernel_AllReduce", device, 40, 90, 160), plain_event("fusion.3", device, 99, 10, 210)});
  }
  // JAX writes the same trace under two names.
  const std::string text = "[" + join(events) + "]";
  for (const auto& texts : {std::vector{text}, std::vector{text, text}})
    EXPECT_THAT(times_of(read_texts(texts).trace), ElementsAre(ElementsAre(200, 100, 50), ElementsAre(200, 100, 50)));
}

TEST(Ranks, OfOneProcessAreToldApartByTheirThreadsNames) {
  const Trace trace =
      read_texts(
          {"[" +
           join(std::vector{name_event("process", "DP rank [0]", 0), name_event("thread", "PP rank 0, compute", 0, 1),
                            name_event("thread", "PP rank 0, pp-comm", 0, 2),
                            name_event("thread", "PP rank 1, compute", 0, 3), plain_event("forward", 0, 1, 0, 50),
                            plain_event("backward-recv", 0, 2, 50, 120), plain_event("forward", 0, 3, 50, 120)}) +
           "]"})
          .trace;
  EXPECT_THAT(times_of(trace), ElementsAre(ElementsAre(120, 50, 70), ElementsAre(70, 70, 0)));
  EXPECT_EQ(trace.timeline.ranks.at(1).name, "rank 1: DP rank [0], PP rank 1");
}

TEST(Kernels, EndOnceLaterWorkOfTheirStreamHasBegun) {
  const ReadTrace read =
      read_texts({trace_of_rank(0, {kernel_event("stuck", 7, 0, 2e6, 1), kernel_event("gemm", 7, 50, 150, 2),
                                    kernel_event("ncclKernel", 20, 150, 200, 3)})});
  EXPECT_THAT(times_of(read.trace), ElementsAre(ElementsAre(200, 150, 50)));
  EXPECT_THAT(read.warnings, ElementsAre(HasSubstr("stuck")));
  // The branches of a graph run side by side.
  const ReadTrace graph =
      read_texts({trace_of_rank(0, {kernel_event("long", 7, 0, 500, 1), kernel_event("short", 7, 50, 150, 1)})});
  EXPECT_THAT(times_of(graph.trace), ElementsAre(ElementsAre(500, 500, 0)));
}

TEST(Groups, AreContinuedWhereTheirListIsCut) {
  EXPECT_THAT(ranks_in_list("[0, 8, 16]", 3), ElementsAre(0, 8, 16));
  EXPECT_THAT(ranks_in_list("[1, 9, 17, ...]", 5), ElementsAre(1, 9, 17, 25, 33));
  EXPECT_THAT(ranks_in_list("[0, 1, 8, 9, 16, ..., 25]", 8), ElementsAre(0, 1, 8, 9, 16, 17, 24, 25));
  EXPECT_THAT(ranks_in_list("[0, 8, 16, ..., 99]", 5), ElementsAre());
  EXPECT_THAT(ranks_in_list("[]", 4), ElementsAre());
}

TEST(Nodes, AreKnownByHostNamesOrVisibleDevices) {
  const auto on_host = [](int rank, const char* host) {
    return trace_of_rank(rank, {kernel_event("a", 7, 0, 1)}, 8, fmt::format(R"("host_name":"{}",)", host));
  };
  EXPECT_EQ(read_texts({on_host(0, "a"), on_host(1, "a"), on_host(2, "b")}).trace.timeline.ranks_per_node, 2);
  EXPECT_EQ(read_texts({on_host(0, "a"), on_host(4, "b")}).trace.timeline.ranks_per_node, 4);
  EXPECT_EQ(read_texts({on_host(0, "a"), on_host(4, "a")}).trace.timeline.ranks_per_node, 0);
  const auto seeing = [](int rank, int devices) {
    return read_texts({trace_of_rank(rank, {kernel_event("a", 7, 0, 1)}, 16, devices_header("GPU", devices))})
        .trace.timeline.ranks_per_node;
  };
  EXPECT_EQ(seeing(4, 4), 4);
  EXPECT_EQ(seeing(4, 1), 0);
  EXPECT_EQ(seeing(4, 8), 0);
}

}  // namespace
}  // namespace fusesim::test
