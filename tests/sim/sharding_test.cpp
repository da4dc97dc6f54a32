#include "fusesim/sim/study/fastest_sharding.hpp"
#include "fusesim/tests/support/random_chains.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/support.hpp"
#include "fusesim/tests/support/worker.hpp"

namespace fusesim::test {
namespace {

using namespace graphs;
using namespace sharding;

Prediction by_dtensor(const std::shared_ptr<const graphs::Graph>& graph, const Flags& machine) {
  static Catalog catalog;
  const Query query = sharded_query(*graph, machine, catalog);
  return predict_plan(query, dtensor_plan(graph, query.placement.ranks_per_node), worker());
}

TEST(ShardedProperty, FastestIsNeverSlowerAndPlansFold) {
  for_all([] {
    if (draw(0, 2) > 0) return;
    const auto [graph, words] = draw_sharded_op();
    const Prediction baseline = by_dtensor(graph, {{"ranks-per-node", draw_one({"2", "8"})}});
    const Prediction fastest = fastest_plan(baseline, worker());
    for (size_t each = 0; each < 2; ++each) {
      const ScheduleResult& result = fastest.schedules[each];
      expect(result.time <= baseline.schedules[each].time, words + " is slower");
      expect(abs(simulate(fastest.query, *result.kind, worker(), {.fold = false}).time() - result.time) < Seconds(1e-9),
             words + " folds wrongly");
    }
  });
}

TEST(ShardedOps, TakeTheTimeOfTheirCollectiveAndProduct) {
  // Three shards of 25 MB take 500 us each on the link, and the GEMM 500 us, of which three quarters hide.
  const Flags options{{"mesh", "4"}, {"shapes", "10000x5000 5000x2000"}, {"placements", "S0 S1"}};
  Chain chain = chain_of("mm", options);
  chain.options = options;
  const auto graph = std::make_shared<const graphs::Graph>(graph_of(chain));
  Catalog catalog;
  const Prediction prediction =
      predict_plan(sharded_query(*graph, {{"system", "ideal"}}, catalog), plan_of(graph, {0, 0, 3}), worker());
  EXPECT_NEAR(in_microseconds(prediction.schedules[0].time), 2000, 1e-3);
  EXPECT_NEAR(in_microseconds(prediction.schedules[1].time), 1625, 1e-3);
}

TEST(ShardedChains, OfAnLlmsSizeAreFasterThanPyTorchPlacesThem) {
  const Prediction baseline = by_dtensor(
      std::make_shared<const graphs::Graph>(graph_of(read_chain(source_path("examples/mlp-chain.json")))), {});
  EXPECT_GT(baseline.schedules[0].time / fastest_plan(baseline, worker()).schedules[0].time, 1.2);
}

}  // namespace
}  // namespace fusesim::test
