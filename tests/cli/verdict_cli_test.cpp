#include <nlohmann/json.hpp>

#include "fusesim/base/json.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

TEST(Verdict, IsGivenForALogWhoseRowsAreAllWrong) {
  const Scratch scratch;
  scratch.write(
      "wrong.json",
      R"([{"name": "AllReduce", "ranks": 8, "ranksPerNode": 8, "size": 4096, "inPlace": 0, "time": 20, "wrong": "3"}])");
  const auto run = scratch.run("fusesim calibrate wrong.json --base mi300x -o a.json --report a.svg --json");
  ASSERT_EQ(run.status, 0) << run.err;
  const Json result = Json::parse(run.out);
  EXPECT_EQ(result["healthy"], false);
  EXPECT_EQ(result["verdict"], "unhealthy");
  EXPECT_THAT(result["findings"].dump(), HasSubstr("wrong numbers"));
}

TEST(Verdict, IsNoneWhereNothingCanBeJudged) {
  const Scratch scratch;
  scratch.write("gemm.csv", "op,m,n,k,time_us\ngemm,4096,4096,4096,200\n");
  const Json result = Json::parse(scratch.run("fusesim calibrate gemm.csv --base h100-sxm -o a.json --json").out);
  EXPECT_EQ(result["verdict"], "none");
  EXPECT_EQ(result["not_judged"].size(), 2);
}

}  // namespace
}  // namespace fusesim::test
