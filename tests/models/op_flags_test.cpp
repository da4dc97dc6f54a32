#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

using testing::ElementsAre;

TEST(OpFlags, RunFromTheShapeOverTheMachineAndTheOptionsToTheSchedule) {
  EXPECT_THAT(flags_of(find_op("grouped-gemm")),
              ElementsAre("m", "n", "k", "experts", "system", "ranks", "ranks-per-node", "stride", "dtype", "out-dtype",
                          "uneven", "layout", "schedule", "launch", "straggler", "set"));
}

TEST(OpFlags, HaveOneMeaningAmongAllOps) {
  for (const Op& op : all_ops()) {
    for (const FlagInfo& flag : described_flags_of(op)) {
      const auto common = std::ranges::find(query_flags(), flag.name, &FlagInfo::name);
      ASSERT_NE(common, query_flags().end()) << flag.name;
      EXPECT_EQ(flag.value, common->value) << op.name << " --" << flag.name;
      EXPECT_FALSE(flag.help.empty()) << op.name << " --" << flag.name;
    }
  }
}

TEST(OpFlags, HoldEveryKnobAndEveryCommonFlagThatAnOpNames) {
  for (const Op& op : all_ops()) {
    std::vector<std::string> named = op.common_flags;
    for (const ScheduleKind& kind : op.schedules) named.insert(named.end(), kind.knobs.begin(), kind.knobs.end());
    for (const std::string& name : named) EXPECT_THAT(flags_of(op), testing::Contains(name)) << op.name;
  }
}

TEST(OpOptions, AreCopiedWithTheirQueryAndHaveDefaults) {
  Query query = query_of("all-reduce --bytes 64");
  EXPECT_FALSE(std::as_const(query).options.get<AiterOptions>().stages);
  query.options.get<AiterOptions>().stages = 1;
  Query copy = query;
  copy.options.get<AiterOptions>().stages = 2;
  EXPECT_EQ(std::as_const(query).options.get<AiterOptions>().stages, 1);
  EXPECT_EQ(std::as_const(copy).options.get<AiterOptions>().stages, 2);
}

}  // namespace
}  // namespace fusesim::test
