#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/viewer/browsing.hpp"
#include "fusesim/viewer/arrows.hpp"
#include "fusesim/viewer/descriptions.hpp"

namespace fusesim::test {
namespace {

using namespace viewer;
using testing::ElementsAre;
using Kind = RowKey::Kind;

TEST_F(Browsing, PlacesSlicesAndMarksWhatIsExposed) {
  EXPECT_THAT(row_names(),
              ElementsAre("rank 0", "stream 7", "stream 20", "host", "rank 1", "stream 7", "stream 20", "host"));
  // The work begins at 10 us, after a margin of 6 pixels.
  const PlacedRow& row = frame.rows[2];
  ASSERT_EQ(row.rects.size(), 1);
  const ItemRect& all_reduce = frame.rects_in(row.rects)[0];
  EXPECT_NEAR(all_reduce.left, 106, 0.01);
  EXPECT_NEAR(all_reduce.right, 256, 0.01);
  ASSERT_EQ(row.marks.size(), 2);
  EXPECT_NEAR(frame.rects_in(row.marks)[1].left, 206, 0.01);
  EXPECT_EQ(frame.rect_at(150, all_reduce.top + 5, browser.viewport), &all_reduce);
  EXPECT_EQ(frame.rect_at(50, all_reduce.top + 5, browser.viewport), nullptr);
  EXPECT_EQ(frame.ticks.at(1).label, "200 us");
}

TEST_F(Browsing, FoldsPinsAndScrollsRows) {
  browser.scene.toggle_pin({Kind::track, 0, 1, 1});
  browser.scene.toggle_ranks();
  EXPECT_THAT(row_names(), ElementsAre("rank 0", "rank 1", "rank 1: stream 20"));
  EXPECT_EQ(frame.rows.back().top, 0);
  EXPECT_EQ(frame.rows.front().top, frame.rows.back().bottom);
  browser.scene.toggle_ranks();
  browser.viewport.height = 80;
  browser.scroll_by(1000);
  EXPECT_THAT(row_names(), ElementsAre("rank 1", "stream 7", "host", "rank 1: stream 20"));
}

TEST_F(Browsing, ZoomsAboutAPointAndFitsAgain) {
  const double before = browser.camera.time_at(0.25);
  browser.camera.zoom(4, 0.25);
  EXPECT_NEAR(browser.camera.time_at(0.25), before, 1e-6);
  EXPECT_NEAR(browser.camera.length_ns(), 78'000, 1e-6);
  browser.measure({110'000, 210'000});
  // One rank waits while the other computes.
  EXPECT_EQ(browser.measure()->runs[0].mean.in(State::exposed_by_a_peer), 50'000);
  browser.fit();
  EXPECT_NEAR(browser.camera.length_ns(), 104'000, 1e-6);
  browser.fit();
  EXPECT_NEAR(browser.camera.length_ns(), 312'000, 1e-6);
}

TEST_F(Browsing, SearchesAndStepsAlongWhatASliceWaitedFor) {
  browser.search("SECOND*gemm");
  EXPECT_EQ(browser.matches().size(), 2);
  browser.go_to_match(true);
  EXPECT_EQ(selected(), "second_gemm on 0");
  for (const char* cause :
       {"ncclKernel_SendRecv_RING on 0", "ncclKernel_SendRecv_RING on 1", "first_gemm on 1", "cudaLaunchKernel on 1"}) {
    browser.step_back();
    EXPECT_EQ(selected(), cause);
  }
  // The host's line shows a launch, so its threads stay folded.
  EXPECT_THAT(row_names(), testing::Not(testing::Contains("thread 99")));
  browser.step_forward();
  EXPECT_EQ(selected(), "first_gemm on 1");
}

TEST_F(Browsing, PutsTwoRunsSideBySide) {
  const Runs runs{load_run({paths[0]}, {}), load_run({paths[1]}, {})};
  const Difference compute = differences(*runs[0], *runs[1]).at(1);
  EXPECT_EQ(compute.first_ns, 140'000);
  EXPECT_EQ(compute.second_ns, 250'000);
  browser.open(runs);
  EXPECT_EQ(browser.scene.work(), (Range{0, 300'000}));
  EXPECT_THAT(row_names(), testing::IsSupersetOf({"A  rank 0", "B  rank 1"}));
}

TEST_F(Browsing, LightsTheCriticalPathOrWhatIsExposed) {
  const auto lit_in = [&](const RowKey& key) {
    std::vector<std::pair<long, long>> spans;
    for (const PlacedRow& placed : laid_out().rows) {
      for (const ItemRect& rect : frame.rects_in(placed.row.key == key ? placed.lit : Range{}))
        spans.emplace_back(std::lround(rect.left), std::lround(rect.right));
    }
    return spans;
  };
  using testing::IsEmpty;
  using testing::Pair;
  EXPECT_THAT(lit_in({Kind::track, 0, 0, 1}), IsEmpty());
  // A time in microseconds lies at that pixel less 4. Rank 0 waits from 110 to 210, and both transfer until 260.
  browser.scene.set_light(Light::exposed);
  EXPECT_THAT(lit_in({Kind::track, 0, 0, 1}), ElementsAre(Pair(106, 206), Pair(206, 256)));
  EXPECT_THAT(lit_in({Kind::track, 0, 1, 1}), ElementsAre(Pair(206, 256)));
  EXPECT_THAT(lit_in({Kind::track, 0, 1, 0}), IsEmpty());
  // Rank 1 arrives last and ends last, so the path never leaves it.
  browser.scene.set_light(Light::critical_path);
  EXPECT_THAT(lit_in({Kind::track, 0, 1, 0}), ElementsAre(Pair(6, 206), Pair(256, 306)));
  EXPECT_THAT(lit_in({Kind::track, 0, 1, 1}), ElementsAre(Pair(206, 256)));
  EXPECT_THAT(lit_in({Kind::rank, 0, 0}), IsEmpty());
  EXPECT_EQ(row_names().back(), "critical path");
}

TEST(Arrows, JoinLaunchesToKernelsOnceTheyCanBeToldApart) {
  // Launch i lasts from 100 i to 100 i + 1, and its kernel starts 30 us after it began.
  std::vector<std::string> events;
  for (int index = 0; index < 200; ++index) {
    events.push_back(launch_event(100 * index, index + 1));
    events.push_back(kernel_event("gemm", 7, 100 * index + 30, 100 * index + 90, index + 1));
  }
  Browser browser;
  browser.viewport = {1040, 400, 20};
  browser.open({run_of_events(events)});
  Frame frame;
  const auto arrows = [&] {
    lay_out(browser.scene, browser.camera, browser.viewport, frame);
    return arrows_in_view(browser.scene, browser.camera, browser.viewport, frame);
  };
  EXPECT_THAT(arrows(), testing::IsEmpty());
  // With its margins the view runs from 980 to 2020 us, a microsecond a pixel. Launch 20's kernel lies beyond it.
  browser.show_time({1'000'000, 2'000'000});
  const std::vector<Arrow> near = arrows();
  ASSERT_EQ(near.size(), 10);
  EXPECT_NEAR(near[0].from_x, 21, 0.01);
  EXPECT_NEAR(near[0].to_x, 50, 0.01);
  EXPECT_EQ(frame.row_at(near[0].from_y)->row.key.kind, Kind::host);
  EXPECT_EQ(browser.scene.name_of(frame.row_at(near[0].to_y)->row.key), "stream 7");
}

TEST(Arrows, JoinATransferToItsWait) {
  Timeline timeline{.is_own = true};
  const uint32_t name = timeline.names.add("shard");
  timeline.ranks = {{0, "rank 0", {{"sender", {{0, 600, SliceKind::communication, name}}}}},
                    {1, "rank 1", {{"receiver", {{100, 1000, SliceKind::wait, name}}}}}};
  timeline.links = {{{0, 0, 0}, {1, 0, 0}, Link::Kind::release}};
  Browser browser;
  browser.viewport = {1040, 400, 20};
  browser.scene.set_room(20);
  browser.open({std::make_shared<const viewer::Run>(std::move(timeline))});
  Frame frame;
  lay_out(browser.scene, browser.camera, browser.viewport, frame);
  // A pixel is a nanosecond, after a margin of 20. The arrow leads from the transfer's end to the wait's.
  const std::vector<Arrow> arrows = arrows_in_view(browser.scene, browser.camera, browser.viewport, frame);
  ASSERT_EQ(arrows.size(), 1);
  EXPECT_NEAR(arrows[0].from_x, 620, 0.01);
  EXPECT_NEAR(arrows[0].to_x, 1020, 0.01);
  EXPECT_EQ(browser.scene.name_of(frame.row_at(arrows[0].from_y)->row.key), "sender");
  EXPECT_EQ(browser.scene.name_of(frame.row_at(arrows[0].to_y)->row.key), "receiver");
}

/// Ranks that each have one kernel.
Runs ranks_of_one_kernel(int count) {
  Timeline timeline{.is_own = true};
  const uint32_t name = timeline.names.add("kernel");
  for (int rank = 0; rank < count; ++rank)
    timeline.ranks.push_back({rank, "rank", {{"stream", {{0, 1000, SliceKind::compute, name}}}}});
  return {std::make_shared<const viewer::Run>(std::move(timeline))};
}

TEST(SceneProperty, FillsItsRoomWithEveryRankAndLargeStreams) {
  for_all([] {
    const auto ranks = static_cast<int>(draw(1, 256));
    const auto room = static_cast<double>(draw(20, 60));
    Scene scene;
    scene.set_runs(ranks_of_one_kernel(ranks));
    scene.set_room(room);
    const std::vector<Row>& rows = scene.rows();
    expect(height_of(rows) <= room, "the rows overflow");
    expect(std::ranges::count(rows, Kind::rank, [](const Row& row) { return row.key.kind; }) == ranks,
           "a rank is missing");
    expect(rows[1].key.kind == Kind::track && rows[1].first >= rows.back().first,
           "the first stream is not the largest");
    expect(height_of(rows) > room - 0.1 || rows[1].first == 8, "room is left, though the streams could grow");
  });
}

TEST(Counters, AreChartsWithTheirUnitAndPeak) {
  Timeline timeline{.is_own = true, .device_bytes = 80 * 0x1p30};
  timeline.simulation = {{"tokens_per_s", "29581.4"}, {"mfu", "0.3612"}};
  timeline.ranks.push_back({0,
                            "rank 0",
                            {{"stream", {{0, 1000, SliceKind::compute, timeline.names.add("kernel")}}}},
                            {{"memory, GiB", {{0, 20}, {500, 60}}}, {"link out, % busy", {{0, 40}}}}});
  Browser browser;
  browser.viewport = {1040, 400, 20};
  browser.open({std::make_shared<const viewer::Run>(std::move(timeline))});
  EXPECT_EQ(browser.scene.name_of({Kind::counter}), "memory");
  EXPECT_EQ(figure_of(browser.scene, {Kind::counter}), "peak 60 of 80 GiB");
  EXPECT_EQ(figure_of(browser.scene, {Kind::counter, 0, 0, 1}), "peak 40% busy");
  EXPECT_EQ(summary_of(*browser.scene.runs()[0]), "1.000 us, 29,581 tokens/s, MFU 36.1%");
  Frame frame;
  lay_out(browser.scene, browser.camera, browser.viewport, frame);
  // The chart's height is the device's memory, so 20 GiB for 500 ns weigh 125 ns, and 60 GiB 375.
  const auto samples = frame.rects_in(frame.rows.at(2).rects);
  ASSERT_EQ(samples.size(), 2);
  EXPECT_EQ(samples[0].item.busy_ns(), 125);
  EXPECT_EQ(samples[1].item.busy_ns(), 375);
}

TEST(ItemStripProperty, FoldingLosesNothingAndBoundsTheItems) {
  for_all([] {
    std::vector<Item> items;
    for (int64_t count = draw(1, 400), now = 0; count > 0; --count) {
      const int64_t start = now + draw(0, 30);
      now = start + (int64_t{1} << draw(0, 9)) - 1;
      items.push_back({{start, now},
                       static_cast<uint32_t>(items.size()),
                       1,
                       {static_cast<Activity>(draw(0, 9))},
                       {static_cast<float>(now - start)}});
    }
    const int64_t cell = draw(1, 2000);
    std::vector<Item> folded;
    ItemStrip(items).collect({0, items.back().time.end}, cell, folded);
    uint32_t next = 0;
    for (const Item& run : folded) {
      expect(run.first == next && run.time == Range{items[next].time.begin, items[next + run.count - 1].time.end},
             "a run is not its items");
      float busy_ns = 0;
      for (const Item& item : std::span(items).subspan(next, run.count)) {
        expect(run.count == 1 || item.time.size() < cell, "a wide item is folded");
        busy_ns += item.busy_ns();
      }
      expect(run.busy_ns() == busy_ns, "time is lost");
      next += run.count;
    }
    expect(next == items.size() && std::ssize(folded) <= 2 * (items.back().time.end / cell + 1),
           "items are lost, or too many");
  });
}

}  // namespace
}  // namespace fusesim::test
