#include <fmt/core.h>

#include "fusesim/calibration/trace_rows.hpp"
#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/sim/replay/changes.hpp"
#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"
#include "fusesim/traces/analysis/figures.hpp"
#include "fusesim/traces/chrome_trace.hpp"

namespace fusesim::test {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(SimulatedTraceProperty, ReadsBackWithThePredictionsOwnFigures) {
  for_all([] {
    const std::string line = draw_query({.ample = true});
    const Prediction prediction = predict(query_of(line), worker());
    const ScheduleResult& result = prediction.schedules[prediction.chosen];
    // A timeline counts in nanoseconds.
    if (result.time < Seconds(1e-8)) return;
    const Timeline written = predicted_timeline(prediction, worker());
    const Trace trace = read_texts({to_chrome_trace(written)}).trace;
    const RankFigures figures = figures_of(trace, result.timeline.rank, trace.time);
    // Each slice's ends are rounded to a nanosecond.
    const auto is_near = [&](int64_t read, Seconds predicted) {
      return std::abs(static_cast<double>(read) - 1e9 * predicted.count()) <= 2 + 1e-4 * static_cast<double>(read);
    };
    expect(is_near(trace.time.end, result.time), fmt::format("{}: its time reads as {} ns", line, trace.time.end));
    expect(is_near(figures.overlap.exposed_ns(), result.exposed),
           fmt::format("{}: its exposed time reads as {} ns", line, figures.overlap.exposed_ns()));
    expect(trace.timeline.links.size() == analyse(written).timeline.links.size(), line + ": links are lost");
  });
}

TEST(SimulatedTraces, ShowTheCriticalPathAndHowBusyTheLinkIs) {
  // Four shards of 25 MB take 500 us each on the link, and their GEMMs 125 us.
  const Prediction prediction =
      predict(query_of("ag-gemm --ranks 4 --m 10000 --n 2000 --k 5000 --schedule tile-signal"), worker());
  const Trace trace = analyse(predicted_timeline(prediction, worker()));
  EXPECT_THAT(replay::critical_path(trace).part_ns, ElementsAre(125'000, 1'500'000, 0, 0, 0));
  EXPECT_THAT(trace.timeline.ranks[2].counters.at(0).samples, ElementsAre(Pair(0, 100), Pair(1'500'000, 0)));
}

TEST(ProfilerTraces, GiveCalibrationTheirGemmsAndTransferTimes) {
  const Scratch scratch;
  const std::vector<std::string> texts = late_rank_files();
  scratch.write("0.json", texts[0]);
  scratch.write("1.json", texts[1]);
  std::vector<std::string> rows;
  read_inputs_and_traces({scratch.path("")}, {}, [&](const MeasurementFile& file) {
    for (const Measurement& row : file.rows) {
      rows.push_back(fmt::format("{} {:.0f} us", row.op, in_microseconds(row.time)));
      for (const auto& [flag, value] : row.flags) rows.back() += fmt::format(" {}={}", flag, value);
    }
  });
  EXPECT_THAT(rows, ElementsAre("all-reduce 50 us algorithm=library bytes=1000000 ranks=2",
                                "gemm 100 us dtype=bf16 k=1024 m=512 n=2048"));
}

TEST(ProfilerTraces, GiveCalibrationThePlacementOfEachGroup) {
  const Scratch scratch;
  const auto read = [&](int size, const std::string& ranks, int visible) {
    MeasurementFile result;
    const std::string header = devices_header("NVIDIA A100-PG509-200", visible, 42.3e9);
    read_inputs_and_traces(
        {scratch.write("t.json", trace_of_rank(0, {all_reduce_event(0, 900, size, ranks)}, 32, header))}, {},
        [&](MeasurementFile file) { result = std::move(file); });
    return result;
  };
  const auto nodes = [&](int size, const std::string& ranks, int visible) {
    Catalog catalog;
    return read(size, ranks, visible).rows.at(0).query(catalog).placement.nodes();
  };
  EXPECT_EQ(nodes(4, "[0, 8, 16, 24]", 1), 4);
  EXPECT_EQ(nodes(4, "[0, 1, 8, 9]", 1), 2);
  EXPECT_EQ(nodes(4, "[0, 2, 4, 6]", 8), 1);
  EXPECT_EQ(nodes(4, "[0, 2, 4, 6]", 4), 2);
  const MeasurementFile unplaced = read(4, "", 8);
  EXPECT_THAT(unplaced.warnings(), ElementsAre(HasSubstr("does not say which ranks")));
  EXPECT_EQ(unplaced.hardware, "NVIDIA A100-PG509-200 39GB");
}

TEST(ProfilerTraces, AreTheOnlyOnesThatCalibrationTakes) {
  const Scratch scratch;
  scratch.write("t.json", trace_of_rank(0, {all_reduce_event(0, 900, 2, "[0, 1]")}));
  scratch.run("fusesim replay t.json --set link.bandwidth=2x --trace faster.json");
  std::vector<double> times;
  const auto take = [&](const MeasurementFile& file) {
    for (const Measurement& row : file.rows) times.push_back(in_microseconds(row.time));
  };
  EXPECT_THAT(read_inputs_and_traces({scratch.path("")}, {}, take), ElementsAre(HasSubstr("no measurement")));
  EXPECT_THAT(times, ElementsAre(testing::DoubleNear(900, 1e-6)));
  EXPECT_THAT(error_of([&] { read_inputs_and_traces({scratch.path("faster.json")}, {}, take); }),
              HasSubstr("no measurement"));
}

}  // namespace
}  // namespace fusesim::test
