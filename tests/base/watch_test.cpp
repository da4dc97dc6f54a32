#include "fusesim/base/watch.hpp"

#include <gmock/gmock.h>

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/parallel.hpp"

namespace fusesim::test {
namespace {

TEST(ForEachOnCores, RunsEachJobOnceAndPassesOnTheFirstFault) {
  std::vector<int> runs(100'000);
  for_each_on_cores(runs.size(), nullptr, [&](size_t index) { ++runs[index]; });
  EXPECT_THAT(runs, testing::Each(1));
  const auto fails_from_70 = [](size_t index) {
    if (index >= 70) fail("job {}", index);
  };
  EXPECT_THAT([&] { for_each_on_cores(100, nullptr, fails_from_70); },
              testing::ThrowsMessage<Error>(testing::StrEq("job 70")));
}

TEST(Watch, CutsOnlyASearchShortAndThenLetsTheWorkGoOn) {
  Watch watch(/*is_shown=*/false);
  watch.run([&] {
    EXPECT_FALSE(watch.cut_short());
    EXPECT_TRUE(finishes([] {}));
    EXPECT_FALSE(finishes([&] {
      EXPECT_TRUE(watch.cut_short());
      check_interruption();
    }));
    EXPECT_TRUE(was_cut_short());
    EXPECT_NO_THROW(check_interruption());
    watch.stop();
    EXPECT_THROW(check_interruption(), Interrupted);
  });
  EXPECT_NO_THROW(check_interruption());
}

TEST(Watch, AStopEndsASearchWithNoResult) {
  Watch watch(/*is_shown=*/false);
  const auto search = [&] {
    watch.stop();
    check_interruption();
  };
  EXPECT_THROW(watch.run([&] { finishes(search); }), Interrupted);
}

}  // namespace
}  // namespace fusesim::test
