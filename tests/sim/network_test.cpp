#include <fmt/core.h>

#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

// On `ideal`, 1 MB takes 20 us on a link or a NIC.

namespace fusesim::test {
namespace {

double microseconds(const std::string& line) {
  const Query query = query_of(line);
  return in_microseconds(predict_time(query, query.op->schedules.front(), worker()));
}

void expect_times(const std::string& common, const std::vector<std::pair<std::string, double>>& cases) {
  for (const auto& [line, expected] : cases) {
    const size_t op_end = std::min(line.find(' '), line.size());
    EXPECT_NEAR(microseconds(fmt::format("{} {}{}", line.substr(0, op_end), common, line.substr(op_end))), expected,
                1e-6 * expected)
        << line;
  }
}

TEST(AcrossNodes, AlgorithmsTakeWhatTheirStepsAddUpTo) {
  // 4 nodes of 4, with links at 200 GB/s: 5 us a MB.
  expect_times("--ranks 16 --ranks-per-node 4 --bytes 16MB --set link.bandwidth=200GB/s",
               {
                   // 30 steps of 1 MB, over a link or four NICs.
                   {"all-reduce --algorithm ring", 30 * 5},
                   // 3 steps of 4 MB in the node and 3 of 1 MB over a NIC, each way.
                   {"all-reduce --algorithm hierarchical", 2 * (3 * 20 + 3 * 20)},
                   {"all-gather --algorithm hierarchical", 3 * 20 + 3 * 20},
                   // 8 and 4 MB in the node, then 2 and 1 MB over a NIC.
                   {"all-reduce --algorithm halving-doubling", 2 * (12 * 5 + 3 * 20)},
                   // Each block of a reduce-scatter has a fixed owner, so here the large halves cross the network.
                   {"reduce-scatter --algorithm halving-doubling", 12 * 20 + 3 * 5},
                   // The busiest link, and the busiest node's four NICs, carry all bytes up and down.
                   {"all-reduce --algorithm tree", 32 * 5},
                   // 12 MB leave by a rank's NIC, beside the 3 MB that stay.
                   {"all-to-all", 12 * 20},
               });
}

TEST(AcrossNodes, AnAllToAllWithAPartlyFilledNodeIsBoundByItsNics) {
  // Each of the 4 ranks of the second node takes in 8 MB.
  expect_times("--ranks 12 --ranks-per-node 8 --bytes 12MB --set link.bandwidth=10x", {{"all-to-all", 8 * 20}});
}

TEST(AcrossNodes, LatencyGrowsWithTheStepsOnTheLongestPath) {
  expect_times("--bytes 0 --set network.latency=10us --set link.latency=1us",
               {
                   {"all-reduce --ranks 64 --ranks-per-node 1 --algorithm ring", 2 * 63 * 10},
                   {"all-reduce --ranks 64 --ranks-per-node 1 --algorithm tree", 2 * 6 * 10},
                   {"all-reduce --ranks 64 --ranks-per-node 8 --algorithm tree", 2 * (7 + 3 * 10)},
                   {"all-reduce --ranks 64 --ranks-per-node 8 --algorithm hierarchical", 2 * (7 + 7 * 10)},
                   {"all-reduce --ranks 64 --ranks-per-node 8 --algorithm halving-doubling", 2 * (3 + 3 * 10)},
                   // A block's 63 hops hold at most 8 between nodes.
                   {"all-gather --ranks 64 --ranks-per-node 8 --algorithm ring", 55 + 8 * 10},
                   // Past 256 ranks, the closed form stands in.
                   {"all-reduce --ranks 65536 --ranks-per-node 8 --algorithm tree", 2 * (7 + 13 * 10)},
               });
}

TEST(AcrossNodes, OversubscriptionCostsOnlyWhatPassesTheSpine) {
  // 4 nodes of 2. A leaf of 2 ports holds one node of a fat tree, or one rail of two nodes.
  expect_times("--ranks 8 --ranks-per-node 2 --bytes 8MB --set network.leaf_ports=2 --set network.oversubscription=4",
               {
                   // Each rank's 6 MB move at a quarter of the rate.
                   {"all-to-all --set network.topology=fat-tree", 6 * 80},
                   // 7 steps of 1 MB, at a quarter of two NICs.
                   {"all-gather --set network.topology=fat-tree", 7 * 40},
                   // The ring leaves a pod of two nodes once, and there has a quarter of four NICs.
                   {"all-gather --set network.topology=rail", 7 * 20},
                   // One leaf holds all the nodes.
                   {"all-to-all --set network.topology=fat-tree --set network.leaf_ports=8", 6 * 20},
               });
}

TEST(AcrossNodes, OnlyTheLibraryChangesRailsInsideANode) {
  const std::string line =
      "all-to-all --ranks 4 --ranks-per-node 2 --bytes 4MB --set link.bandwidth=10x --set network.leaf_ports=2 --set "
      "network.oversubscription=4";
  EXPECT_NEAR(microseconds(line), 20 + 20, 1e-6);
  EXPECT_NEAR(microseconds(line + " --algorithm one-shot"), 20 + 80, 1e-6);
}

TEST(Placements, FollowStridesAndDomains) {
  const auto placed = [](const std::string& flags) {
    const Query query = query_of("all-reduce --bytes 1MB " + flags);
    return fmt::format("{} x {} on {}", query.placement.nodes(), query.placement.ranks_per_node, query.machines);
  };
  EXPECT_EQ(placed("--system h100-sxm --ranks 4 --stride 2"), "1 x 4 on 1");
  EXPECT_EQ(placed("--system h100-sxm --ranks 8 --stride 4"), "4 x 2 on 4");
  EXPECT_EQ(placed("--system h100-sxm --ranks 4 --stride 16"), "4 x 1 on 4");
  EXPECT_EQ(placed("--system gb200-nvl72 --ranks 72"), "1 x 72 on 18");
  EXPECT_EQ(placed("--system gb200-nvl72 --ranks 128"), "2 x 64 on 32");
  EXPECT_EQ(placed("--system gb200-nvl72 --ranks 36 --ranks-per-node 1"), "2 x 18 on 36");
  EXPECT_THAT(error_of([&] { placed("--system h100-sxm --ranks 8 --stride 3"); }), HasSubstr("--stride: 3"));
}

TEST(Placements, AStridedGroupSharesTheSpineWithTheOthers) {
  // The group has one rank on each of 2 nodes of 4, and each node is a leaf. Alone, the group has the whole uplink,
  // which has one NIC's rate.
  expect_times(
      "--ranks 2 --bytes 2MB --set link.ranks=4 --set network.topology=fat-tree --set network.leaf_ports=4 --set "
      "network.oversubscription=4",
      {{"all-gather --ranks-per-node 1", 20}, {"all-gather --stride 4", 80}});
}

TEST(TheLibrary, TakesTreesWhereNcclDoes) {
  const auto method = [](const std::string& line) {
    const Query query = query_of(line);
    return describe(choose_method(*query.system, query.op->parts(query).collective.value(), Algorithm::library));
  };
  EXPECT_EQ(method("all-reduce --system a100-sxm --ranks 256 --bytes 1KiB"), "tree, LL");
  EXPECT_EQ(method("all-reduce --system a100-sxm --ranks 64 --bytes 16GiB"), "ring, Simple");
  EXPECT_EQ(method("all-reduce --system h100-sxm --ranks 16 --bytes 1GiB"), "NVLS and tree");
  EXPECT_EQ(method("all-gather --system a100-sxm --ranks 256 --bytes 1KiB"), "ring, LL");
  EXPECT_THAT(method("all-reduce --system ascend-910b --ranks 256 --bytes 1MiB"), HasSubstr("hierarchical"));
}

}  // namespace
}  // namespace fusesim::test
