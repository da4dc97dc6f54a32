#include "fusesim/tests/viewer/browsing.hpp"

namespace fusesim::test {
namespace {

using namespace viewer;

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

TEST_F(Browsing, AppliesTheVerdictsChangeToAProfileAndTakesItBack) {
  Session session({});
  const auto profile = load_run(paths, {});
  session.show(paths, profile, nullptr);
  session.wait();
  EXPECT_EQ(session.browser.scene.runs(), Runs{profile});
  ASSERT_TRUE(session.question);
  const std::vector<replay::Change>& changes = profile->diagnosis.changes;
  const auto change = std::ranges::find(changes, "--no-stragglers", &replay::Change::flags);
  ASSERT_NE(change, changes.end());
  session.question->toggle(*change);
  session.ask();
  session.wait();
  EXPECT_TRUE(session.question->applies(*change));
  // Rank 0 then computes for 100 us, transfers for 50 and computes for 40.
  ASSERT_EQ(session.browser.scene.runs().size(), 2);
  EXPECT_EQ(session.browser.scene.runs()[0]->ranks[0].figures.span.size(), 190'000);
  EXPECT_EQ(session.browser.scene.runs()[1], profile);
  EXPECT_THAT(session.outcome.verdict, HasSubstr("1.58x"));
  session.question->toggle(*change);
  session.ask();
  session.wait();
  EXPECT_EQ(session.browser.scene.runs(), Runs{profile});
}

TEST_F(Browsing, TurnsAChangeOfARateIntoItsKnob) {
  Question question =
      Question::of_replay(std::make_shared<Recording>(paths, NamePatterns{}, nullptr, Flags{}), {{"wire", "link"}});
  EXPECT_FALSE(question.changes_anything());
  const replay::Change change{"a link twice as fast", "--set link.bandwidth=2x"};
  question.toggle(change);
  EXPECT_EQ(question.value_of("link.bandwidth"), 2);
  EXPECT_TRUE(question.changes_anything());
  question.reset();
  EXPECT_EQ(question.all_flags(), (Flags{{"wire", "link"}}));
}

}  // namespace
}  // namespace fusesim::test
