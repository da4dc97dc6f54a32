#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/traces/read/read_trace.hpp"
#include "fusesim/viewer/session.hpp"

namespace fusesim::test {
namespace {

using namespace viewer;
using testing::ElementsAre;
using Kind = RowKey::Kind;

/// The two ranks of late_rank_files, at one microsecond a pixel.
class Browsing : public testing::Test {
 protected:
  void SetUp() override {
    const std::vector<std::string> files = late_rank_files();
    paths = {scratch.write("0.json", files[0]), scratch.write("1.json", files[1])};
    browser.viewport = {312, 400, 20};
    browser.open({load_run(paths, {})});
  }

  const Frame& laid_out() {
    lay_out(browser.scene, browser.camera, browser.viewport, frame);
    return frame;
  }

  std::vector<std::string> row_names() {
    std::vector<std::string> names;
    for (const PlacedRow& row : laid_out().rows) names.push_back(browser.scene.name_of(row.row.key));
    return names;
  }

  std::string selected() const {
    const Selection selection = browser.selection().value();
    const viewer::Run& run = *browser.scene.runs()[selection.run];
    return run.labels[run.timeline()[selection.slice].name] + " on " + std::to_string(selection.slice.rank);
  }

  Scratch scratch;
  std::vector<std::string> paths;
  Browser browser;
  Frame frame;
};

TEST_F(Browsing, PlacesSlicesAndMarksWhatIsExposed) {
  EXPECT_THAT(row_names(), ElementsAre("rank 0", "stream 7", "stream 20", "host and more", "rank 1", "stream 7",
                                       "stream 20", "host and more"));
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
  EXPECT_THAT(row_names(), ElementsAre("rank 1", "stream 7", "host and more", "rank 1: stream 20"));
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
  EXPECT_THAT(row_names(), testing::Contains("thread 99"));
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

TEST_F(Browsing, OpensDroppedFilesBehindTheWindow) {
  Session session({});
  session.open({paths[0]}, false);
  session.wait();
  session.open({scratch.write("notes.txt", "text")}, false);
  session.wait();
  EXPECT_THAT(session.error, HasSubstr("no Chrome trace"));
  session.open({paths[1]}, true);
  session.wait();
  EXPECT_EQ(session.browser.scene.runs().size(), 2);
}

TEST(TheWhatIf, AnswersTheLatestQuestionWithItsCurveAndTraffic) {
  Session session({});
  // A shard is 25 MB, 500 us on the link, and its GEMM takes 125 us.
  session.question = Question::of(
      "ag-gemm",
      {{"system", "ideal"}, {"ranks", "2"}, {"m", "5000"}, {"n", "1000"}, {"k", "5000"}, {"schedule", "ring"}});
  session.ask();
  session.question = session.question->scaled("link.bandwidth", 4);
  session.question->knob = "link.bandwidth";
  session.ask();
  session.wait();
  ASSERT_EQ(session.browser.scene.runs().size(), 2);
  EXPECT_EQ(session.outcome.runs[1]->trace.work.size(), 375'000);
  EXPECT_EQ(session.outcome.runs[0]->traffic.at({0, 1}), 25'000'000);
  ASSERT_EQ(session.outcome.curve.size(), 7);
  EXPECT_NEAR(session.outcome.curve[3].speedup, 375.0 / 250, 1e-6);

  session.question->flags["m"] = "many";
  session.ask();
  session.wait();
  EXPECT_THAT(session.outcome.error, HasSubstr("--m"));
  EXPECT_EQ(session.browser.scene.runs().size(), 2);
}

TEST(ItemStripProperty, FoldingLosesNothingAndBoundsTheItems) {
  for_all([] {
    std::vector<Item> items;
    for (int64_t count = draw(1, 400), now = 0; count > 0; --count) {
      const int64_t start = now + draw(0, 30);
      now = start + (int64_t{1} << draw(0, 9)) - 1;
      items.push_back({{start, now}, static_cast<uint32_t>(items.size()), 1, {static_cast<float>(now - start)}});
    }
    const int64_t cell = draw(1, 2000);
    std::vector<Item> folded;
    ItemStrip(items).collect({0, items.back().time.end}, cell, folded);
    uint32_t next = 0;
    for (const Item& run : folded) {
      expect(run.first == next && run.time == Range{items[next].time.begin, items[next + run.count - 1].time.end},
             "a run is not its items");
      for (const Item& item : std::span(items).subspan(next, run.count))
        expect(run.count == 1 || item.time.size() < cell, "a wide item is folded");
      next += run.count;
    }
    expect(next == items.size() && std::ssize(folded) <= 2 * (items.back().time.end / cell + 1),
           "items are lost, or too many");
  });
}

}  // namespace
}  // namespace fusesim::test
