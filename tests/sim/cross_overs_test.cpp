#include "fusesim/sim/study/cross_overs.hpp"

#include <nlohmann/json.hpp>

#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

/// The break-even points of `ring`, with these speed-ups at the four values of an axis.
std::vector<std::string> break_evens_with(const std::array<double, 4>& speedups,
                                          const Flags& axis = {{"m", "100:6400:x4"}}) {
  Study study("ag-gemm");
  study.replace(axis);
  std::vector<Point> points;
  points.reserve(speedups.size());
  for (const double speedup : speedups)
    points.push_back({points.size(), {}, {{.schedule = "ring", .speedup = speedup, .speedup_low = speedup - 0.3}}});
  std::vector<std::string> texts;
  for (const BreakEven& each : find_break_evens(study, points)) texts.push_back(each.text());
  return texts;
}

TEST(BreakEvens, HaveTheUnitOfTheirAxis) {
  // The crossing lies at twice the second value.
  for (const auto& [setting, about] : {std::pair{"link.bandwidth=1x:64x:x4", "8x"},
                                       {"link.bandwidth=10GB/s:640GB/s:x4", "80GB/s"},
                                       {"link.latency=1us:64us:x4", "8us"}}) {
    EXPECT_THAT(break_evens_with({1.5, 1.2, 0.8, 0.7}, {{"set", setting}}),
                testing::ElementsAre(testing::EndsWith(std::string("at about ") + about)));
  }
}

TEST(BreakEvens, AreGivenOnlyWhereTheGainLasts) {
  using testing::ElementsAre;
  // A speed-up of 1 lies halfway between 0.8 and 1.2, which on a log scale is at twice the lower size.
  EXPECT_THAT(break_evens_with({1.2, 1.1, 0.8, 1.2}),
              ElementsAre("ring starts to pay between m 1600 and 6400, at about 3200; never surely"));
  EXPECT_THAT(break_evens_with({1.5, 1.2, 0.8, 0.7}),
              ElementsAre("ring stops paying between m 400 and 1600, at about 800"));
  for (const auto& speedups : {std::array{0.8, 1.2, 1.2, 0.9},
                               {1.2, 0.9, 1.2, 0.9},
                               {0.8, 0.9, 1.001, 1.004},
                               {1.1, 1.2, 1.3, 1.4},
                               {0.6, 0.7, 0.8, 0.9}})
    EXPECT_THAT(break_evens_with(speedups), testing::IsEmpty()) << speedups[0];
}

TEST(CrossOvers, SayWhereEachAlgorithmWinsTiesAndLoses) {
  Study study("all-reduce");
  study.replace({{"bytes", "1:16:x2"}, {"algorithm", "ring,tree"}});
  std::vector<Point> points;
  // The rings' intervals reach e^0.3 to either side and the trees' e^0.4, so a ratio's reaches e^0.5 = 1.6487.
  for (const double time : {40, 45, 50, 60, 80, 10, 30, 50, 90, 160}) {
    const double room = std::exp(points.size() < 5 ? 0.3 : 0.4);
    points.push_back(
        {points.size(), {}, {{.schedule = "serial", .time = time, .low = time / room, .high = time * room}}});
  }
  const std::vector<Standing> standings = find_cross_overs(study, points);
  const auto rows = cross_over_tables(study, standings).at(0).first;
  ASSERT_EQ(rows.size(), 3);
  EXPECT_THAT(rows[1], testing::ElementsAre("ring", "8 B to 16 B", "2.00x (1.21 - 3.30)", "4 B", "1 B to 2 B",
                                            "4.00x (2.43 - 6.59)"));
  EXPECT_THAT(rows[2], testing::ElementsAre("tree", "1 B to 2 B", "4.00x (2.43 - 6.59)", "4 B", "8 B to 16 B",
                                            "2.00x (1.21 - 3.30)"));
  const Json first = cross_overs_json(study, standings)[0];
  EXPECT_TRUE(first["name"] == "ring" && first["outcome"] == "loses" && first["rival"] == "tree" &&
              first["from"] == "1" && first["to"] == "2" && first["widest_at"] == "1" && first["ratio"] == 0.25)
      << first;
}

TEST(CrossOvers, SetAScheduleAgainstSerialByItsSpeedUpsInterval) {
  Study study("ag-gemm");
  study.give("m", {"1,2,3"});
  const SweepRow serial{.schedule = "serial", .time = 120, .low = 60, .high = 240};
  const SweepRow ring{.schedule = "ring", .time = 100, .speedup = 1.2, .speedup_low = 1.1, .speedup_high = 1.4};
  // A schedule that cannot run at a point neither wins nor loses there.
  const std::vector<Point> points{
      {0, {}, {serial, ring}}, {1, {}, {serial, {"ring", "too large"}}}, {2, {}, {serial, ring}}};
  EXPECT_THAT(cross_over_tables(study, find_cross_overs(study, points)).at(0).first.at(2),
              testing::ElementsAre("ring", "1, 3", "1.20x (1.10 - 1.40)", "-", "-", ""));
}

}  // namespace
}  // namespace fusesim::test
