#include <fmt/core.h>

#include <set>

#include "fusesim/models/collectives/aiter.hpp"
#include "fusesim/models/routing/routing.hpp"
#include "fusesim/models/routing/routing_file.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

using testing::ElementsAre;

std::shared_ptr<const Routing> routing_of(const std::string& flags) {
  return query_of("moe-dispatch --hidden 8 " + flags).routing;
}

std::vector<int64_t> rows_by_expert(const Routing& routing) {
  const Tally& tally = routing.tally({}, 8);
  std::vector<int64_t> rows(static_cast<size_t>(tally.ranks) * tally.slots);
  for (int place = 0; place < std::ssize(rows); ++place)
    rows[place] = tally.rows_of({place / tally.slots, place % tally.slots});
  return rows;
}

TEST(Routings, GiveEachTokenDistinctExpertsWithinItsGroups) {
  for (const char* kind : {"balanced", "uniform", "zipf:6", "uniform --group-limit 2/5", "zipf:1 --group-limit 2/5"}) {
    const auto routing = routing_of(fmt::format("--ranks 5 --tokens 300 --experts 20 --top-k 7 --routing {}", kind));
    for (int token = 0; token < 300; ++token) {
      std::set<int> experts;
      std::set<int> ranks;
      for (int pick = 0; pick < 7; ++pick) {
        const Slot slot = routing->slot(3, token, pick);
        experts.insert(4 * slot.rank + slot.index);
        ranks.insert(slot.rank);
      }
      ASSERT_EQ(experts.size(), 7) << kind;
      ASSERT_LE(ranks.size(), routing->request().group_limit ? 2 : 5) << kind;
    }
  }
}

TEST(Routings, ThatAreBalancedGiveEveryExpertAsManyRowsHoweverManyTokensThereAre) {
  EXPECT_THAT(rows_by_expert(*routing_of("--ranks 4 --tokens 6 --experts 12 --top-k 4 --routing balanced")),
              testing::Each(8));
  EXPECT_THAT(rows_by_expert(*routing_of("--ranks 4 --tokens 600000 --experts 12 --top-k 4 --routing balanced")),
              testing::Each(800'000));
}

TEST(Routings, FollowTheLoggedLoadsOfTheChosenLayer) {
  const Scratch scratch;
  const std::string file = scratch.write(
      "counts.json", R"({"logical_count": [[1, 1, 1, 1, 1, 1, 1, 1], [30, 10, 10, 10, 10, 10, 10, 10]]})");
  const std::vector<int64_t> rows =
      rows_by_expert(*routing_of("--ranks 4 --tokens 10000 --top-k 2 --layer 1 --routing " + file));
  EXPECT_NEAR(static_cast<double>(rows[0]) / 80'000, 0.3, 0.015);
  EXPECT_NEAR(static_cast<double>(rows[7]) / 80'000, 0.1, 0.005);
}

TEST(Routings, FollowThePopularityAtAnyTopK) {
  // Of 64 experts under zipf:0.5, the first has 1 / (the sum of 1 / sqrt(i)) = 1 / 14.602 of all choices.
  for (const char* top_k : {"1", "2", "8"}) {
    const auto routing =
        routing_of(std::string("--ranks 8 --tokens 8000 --experts 64 --routing zipf:0.5 --top-k ") + top_k);
    EXPECT_NEAR(imbalance_of(*routing, 8).among_experts, 64 / 14.602, 0.15) << top_k;
  }
}

TEST(Routings, KeepCopiesOfExpertsWithinTheirGroup) {
  const auto routing = routing_of("--ranks 8 --tokens 99 --experts 32 --top-k 4 --group-limit 1/4 --redundant 8");
  for (int token = 0; token < 99; ++token) {
    for (int pick = 1; pick < 4; ++pick)
      EXPECT_EQ(routing->slot(0, token, pick).rank / 2, routing->slot(0, token, 0).rank / 2);
  }
}

TEST(Routings, DependOnTheirSeedAlone) {
  const std::string flags = "--ranks 4 --tokens 50 --experts 8 --top-k 2 --routing-seed ";
  const std::vector<int64_t> first = rows_by_expert(*routing_of(flags + "1"));
  EXPECT_EQ(rows_by_expert(*routing_of(flags + "1")), first);
  EXPECT_NE(rows_by_expert(*routing_of(flags + "2")), first);
}

TEST(SendMatrices, ReadAlikeHoweverTheyAreSaved) {
  const Scratch scratch;
  for (const char* text : {"1,2\n3000,4\n",
                           "\xef\xbb\xbf"
                           "1;2\r\n3000;4\r\n",
                           "1 2\n\n3000 4", "1.0e+00 2.0e+00\n3.000E+03 4.0e+00\n", "// sent\n[[1, 2], [3000, 4]]",
                           "0,1\n1,2\n3000,4\n", "Sent rows\nrank,e0,e1\n0,1,2\n1,3000,4\n", ",0,1\n0,1,2\n1,3000,4\n",
                           "rank 0\t1\t2\nrank 1\t3000\t4\n", "# counts\n1,2\n\"3,000\",4\n", "[[1, 2], [3000.0, 4]]",
                           R"({"send_counts": [[1, 2], [3000, 4]], "recv_counts": [[1, 3000], [2, 4]]})"}) {
    EXPECT_THAT(read_routing_file(scratch.write("m", text)).send_counts,
                ElementsAre(ElementsAre(1, 2), ElementsAre(3000, 4)))
        << text;
  }
}

TEST(SendMatrices, LeaveOutIndexesLabelsAndTotals) {
  const Scratch scratch;
  for (const char* text : {
           "rank,e0,e1,e2,e3,total\n0,5,1,2,9,17\n1,4,3,7,6,20\n",
           "Sum;Expert 1;Expert 2;Expert 3;Expert 4;p99\n17;5;1;2;9;8,5\n20;4;3;7;6;7\n",
           ",0,1,2,3,All\n0,5,1,2,9,17\n1,4,3,7,6,20\nAll,9,4,9,15,37\n",
           ",Unnamed: 0,host,e0,e1,e2,e3,note\n0,0,a,5,1,2,9,max load\n1,1,b,4,3,7,6\n",
           "\"\",\"V1\",\"V2\",\"V3\",\"V4\"\n\"1\",5,1,2,9\n\"2\",4,3,7,6\n",
           "V1 V2 V3 V4\n1 5 1 2 9\n2 4 3 7 6\n",
           "rank,code,math,law,art,row total\n1,4,3,7,6,20\n0,5,1,2,9,17\nGrand Total,9,4,9,15,37\n",
           "rank,e0,e1,e2,e3\n0,5,1,2,9\n1,4,3,7,6\n,9,4,9,15\n",
           "first,node7,5,1,2,9\nsecond,node7,4,3,7,6\ntotal,,9,4,9,15\n",
           "5,1,2,9,17\n4,3,7,6,20\n9,4,9,15,37\n",
           "0,5,1,2,9\n1,4,3,7,6\n",
           "e10,e11,e8,e9\n2,9,5,1\n7,6,4,3\n",
       }) {
    CountMatrix counts;
    EXPECT_EQ(error_of([&] { counts = read_routing_file(scratch.write("m", text)).send_counts; }), "no error") << text;
    EXPECT_THAT(counts, ElementsAre(ElementsAre(5, 1, 2, 9), ElementsAre(4, 3, 7, 6))) << text;
  }
  // Without its last column, two ranks would not divide the experts.
  EXPECT_EQ(read_routing_file(scratch.write("m", "1,1,2,4\n2,2,4,8\n")).send_counts.front().size(), 4);
}

TEST(SendMatrices, AreRefusedWithTheCause) {
  const Scratch scratch;
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"send_counts": [[1, 2], [3, 4]], "recv_counts": [[1, 3], [5, 4]]})",
       "rank 0 sends 2 rows to expert 0 of rank 1, but rank 1 expects 5 from rank 0"},
      {"1,2\n3\n", "rank 1 has 1 counts"},
      {"1,2\n3,-4\n", "m:2"},
      {"", "no counts"},
      {"{}", "neither"},
      {",2\n3,4\n", ":1"},
      {"NaN,2,3\n3,4,5\n", ":1"},
      {"1,2,n/a\n3,4,5\n", ":1"},
      {"rank,expert,count\n0,0,5\n0,1,7\n", "a column for each expert"},
      {"layer,e0,e1\n0,1,2\n1,3,4\n", "several values"},
      {"3,1\n2,2\n4,1\n9,4\n", "may be totals"},
      {"60000000,60000000\n", "more than"}};
  for (const auto& each : cases)
    EXPECT_THAT(error_of([&] { read_routing_file(scratch.write("m", each.first)); }), HasSubstr(each.second));
}

std::string aiter_reason(const std::string& line) {
  const Query query = query_of(line + " --algorithm aiter");
  return aiter_path(*query.system, query.op->parts(query).collective.value()).reason;
}

TEST(Aiter, ChoosesAsItsSourceDoes) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"all-reduce --ranks 2 --bytes 64MiB", "1 stage"},
      {"all-reduce --ranks 4 --bytes 159KiB", "1 stage"},
      {"all-reduce --ranks 4 --bytes 160KiB", "2 stages"},
      {"all-reduce --ranks 8 --bytes 79KiB", "1 stage"},
      {"all-reduce --ranks 8 --bytes 80KiB", "2 stages"},
      {"all-reduce --ranks 6 --bytes 96KiB", "naive"},
      {"all-reduce --system mi300x --bytes 5MiB", "write mode"},
      {"all-reduce --ranks 8 --bytes 1KiB --launch eager", "copied"},
      {"all-reduce --ranks 3 --bytes 1KiB", "3 ranks"},
      {"all-reduce --ranks 8 --bytes 1000", "16 bytes"},
      {"all-reduce --ranks 8 --bytes 1KiB --dtype int32", "int32"},
      {"all-reduce --ranks 8 --ranks-per-node 4 --bytes 1KiB", "span nodes"},
      {"all-reduce --ranks 8 --bytes 2MiB --buffer-size 2MiB", "limit of 1 MiB"},
      {"all-reduce --system mi300x --bytes 65MiB", "falls back to RCCL"},
      {"all-gather --ranks 2 --bytes 512MiB", "its own kernel"},
      {"all-gather --ranks 8 --bytes 520MiB", "limit of 64 MiB"},
      {"reduce-scatter --ranks 6 --bytes 96KiB", "6 ranks"},
      {"all-reduce --ranks 8 --bytes 512KiB --dtype fp16 --quant fp8", "scale for 128"},
      {"all-reduce --ranks 8 --bytes 512KiB --quant fp8", "no FP8"},
      {"all-gather --ranks 4 --shape 5x16 --dim -1", "its own kernel"},
      {"all-gather --ranks 8 --shape 8x5 --dim -1", "a row is no multiple"},
      {"all-gather --ranks 2 --shape 2x3x8 --dim 1", "first or last"}};
  for (const auto& [line, reason] : cases) EXPECT_THAT(aiter_reason(line), HasSubstr(reason)) << line;
  EXPECT_THAT(aiter_reason("all-reduce --system mi300x --bytes 4MiB"), testing::Not(HasSubstr("write mode")));
}

TEST(Aiter, FusesTheNormAsItsSourceDoes) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"--tokens 16 --hidden 7168", "1 stage"},
      {"--tokens 17 --hidden 7168", "second kernel"},
      {"--tokens 64 --hidden 7168 --ranks 2", "1 stage"},
      {"--tokens 1 --hidden 16384", "2 stages"},
      {"--tokens 17 --hidden 4096 --quant fp8", "2 stages"},
      {"--tokens 1 --hidden 32768", "not fused"},
      {"--tokens 8192 --hidden 4096", "not fused"},
      {"--tokens 1 --hidden 4096 --ranks 6", "not fused"},
      {"--tokens 65 --hidden 4096 --quant fp8", "second kernel"},
      {"--tokens 513 --hidden 4096 --quant fp8", "a further kernel"}};
  for (const auto& [flags, reason] : cases) {
    const Query query = query_of("ar-norm --algorithm aiter " + flags);
    EXPECT_THAT(query.op->describe(query).back().second, HasSubstr(reason)) << flags;
  }
}

}  // namespace
}  // namespace fusesim::test
