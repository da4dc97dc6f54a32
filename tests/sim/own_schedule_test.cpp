#include "fusesim/base/error.hpp"
#include "fusesim/models/check/check.hpp"
#include "fusesim/models/own/schedule_file.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

class OwnSchedules : public testing::Test {
 protected:
  /// A schedule in which each of two ranks fetches the other's rows while it multiplies its own.
  static OwnSchedule fetch_beside(bool waits) {
    OwnSchedule schedule("fetch", "ag-gemm", {{"ranks", "2"}, {"m", "10000"}, {"n", "10000"}, {"k", "10000"}});
    const own::Box fetched = schedule.scratch("fetched", 5000, 10000);
    for (int rank = 0; rank < 2; ++rank) {
      const own::Box input = schedule.buffer("input", rank);
      const auto multiply = [&](const own::Box& rows, int owner) {
        const own::Box out = schedule.buffer("out", rank);
        schedule.add(rank,
                     {own::Gemm{{{rows, schedule.buffer("weight", rank), out.with_rows(out.rows.part(owner, 2))}}}});
      };
      schedule.add(rank, {own::Barrier{}, 1});
      schedule.add(rank, {own::Copy{1 - rank, rank, input, fetched}, 1, "fetch"});
      multiply(input, rank);
      if (waits) schedule.add(rank, {own::Follow{1}});
      multiply(fetched, 1 - rank);
    }
    return schedule;
  }

  static double time_us(const Query& query) { return in_microseconds(predict_time(query, *query.schedule, worker())); }

  Catalog catalog;
  Scratch scratch;
};

TEST_F(OwnSchedules, TakeTheirHandDerivedTimes) {
  // Each GEMM is 2 x 5000 x 5000 x 10,000 FLOP at 100 TFLOP/s: 5000 us. The 100 MB take 2000 us at 50 GB/s, and hide.
  EXPECT_NEAR(time_us(fetch_beside(true).query({{"system", "ideal"}}, catalog)), 10000, 1e-3);
  // At a tenth of that bandwidth the transfer takes 20,000 us, and the second GEMM follows.
  EXPECT_NEAR(time_us(fetch_beside(true).query({{"system", "ideal"}, {"set", "link.bandwidth=0.1x"}}, catalog)), 25000,
              1e-3);
}

TEST_F(OwnSchedules, MeetAllBuiltInOnesAndAreTheAnswer) {
  const Prediction prediction = predict(fetch_beside(true).query({}, catalog), worker());
  EXPECT_EQ(prediction.schedules.size(), 7);
  EXPECT_EQ(prediction.schedules[prediction.chosen].kind->name, "fetch");
  EXPECT_EQ(prediction.schedules[prediction.chosen].evidence, Evidence::unvalidated);
  EXPECT_EQ(prediction.losses->schedule, prediction.chosen);
}

TEST_F(OwnSchedules, AreNotTimedWithARace) {
  const Query query = fetch_beside(false).unproven_query({}, catalog);
  EXPECT_THAT(check(make_schedule(query, *query.schedule)).findings,
              testing::Contains(testing::FieldsAre(
                  Finding::Kind::race, AllOf(HasSubstr("(fetch)"), HasSubstr("fetched[0:5000, 0:10000]")))));
  EXPECT_THROW(fetch_beside(false).query({}, catalog), CheckFailed);
}

TEST_F(OwnSchedules, ComeBackFromTheirFiles) {
  write_schedule(scratch.path("first.json"), fetch_beside(true));
  const OwnSchedule read = read_schedule(scratch.path("first.json"));
  write_schedule(scratch.path("second.json"), read);
  EXPECT_EQ(scratch.read("second.json"), scratch.read("first.json"));
  EXPECT_EQ(time_us(read.query({}, catalog)), time_us(fetch_beside(true).query({}, catalog)));
}

TEST_F(OwnSchedules, RefuseAStepAtOnceAndStayWhole) {
  OwnSchedule schedule = fetch_beside(true);
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"do": "sum", "terms": [], "out": "input[0:1, 0:1]"})", "input is an input"},
      {R"({"do": "sum", "terms": [], "out": "fetchd[0:1, 0:1]"})", "Did you mean fetched"},
      {R"({"do": "sum", "terms": [], "out": "out[0:10001, 0:1]"})", "on rank 0 is 10000 x 5000"},
      {R"({"do": "sum", "terms": ["out[0:2, 0:1]"], "out": "out[0:1, 0:1]"})", "differ in shape"},
      {R"({"do": "copy", "from": 1, "to": 1, "source": "out[0:1, 0:1]", "target": "out[0:1, 0:1]"})", "rank 0 cannot"},
      {R"({"do": "signal", "to": 2, "flag": "f"})", "there is no rank 2"},
      {R"({"do": "wait", "flag": "f", "stream": 8})", "there is no stream 8"},
      {R"({"do": "wait"})", R"("flag" is missing)"},
      {R"({"do": "all-gather", "source": "out[0:1, 0:1]", "targets": []})", "0 boxes for 2 ranks"}};
  for (const auto& each : cases)
    EXPECT_THAT(error_of([&] { schedule.add(0, parse_step(each.first)); }), HasSubstr(each.second));
  EXPECT_THAT(error_of([&] { schedule.query({{"m", "64"}}, catalog); }), HasSubstr("written for one shape"));
  EXPECT_EQ(error_of([&] { schedule.query({}, catalog); }), "no error");
  schedule.add(1, {own::Barrier{}});
  EXPECT_THAT(error_of([&] { schedule.query({}, catalog); }), HasSubstr("rank 0 calls no more, and rank 1 barrier"));
}

}  // namespace
}  // namespace fusesim::test
