#include "fusesim/kernels/open_backend.hpp"
#include "fusesim/kernels/run/sharded_run.hpp"
#include "fusesim/models/check/check.hpp"
#include "fusesim/models/sharding/chain.hpp"
#include "fusesim/models/sharding/chain_op.hpp"
#include "fusesim/tests/support/random_chains.hpp"
#include "fusesim/tests/support/random_queries.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

using namespace graphs;
using namespace sharding;

/// Any strategy must give the numbers, whichever policy might take it.
TEST(ShardedProperty, AnyPlanGivesTheUnshardedResult) {
  const auto backend = kernels::open_backend("cpu", Seconds(60));
  Catalog catalog;
  for_all([&] {
    const auto [graph, words] = draw_sharded_op();
    ShardedPlan plan = draw(0, 1) == 0 ? dtensor_plan(graph, 1) : ShardedPlan{graph};
    while (plan.picks.size() < graph->nodes.size()) {
      const std::vector<Strategy> all = plan.candidates();
      const auto pick = static_cast<int>(draw(0, std::ssize(all) - 1));
      plan.take(pick, all[pick]);
    }
    Query query = with_plan(sharded_query(*graph, {{"ranks-per-node", draw_one({"2", "8"})}}, catalog), plan);
    for (const Choice& choice : query.op->choices(query)) query.choices[choice.name] = draw_one(choice.options);
    for (const Finding& finding : check(make_schedule(query, query.op->schedules.back())).findings)
      expect(false, words + ": " + finding.message);
    for (const kernels::ScheduleRun& run : kernels::run_sharded(query, *backend))
      expect(run.verdict.wrong == 0, words + ": " + run.verdict.first_wrong);
  });
}

TEST(ShardedOps, FuseSumsBehindABiasScalesOrAView) {
  const auto backend = kernels::open_backend("cpu", Seconds(60));
  Catalog catalog;
  for (const auto& [op, shapes, placements, target] :
       {std::array{"addmm", "16 8x256 256x16", "R S1 S0", "S0"},
        std::array{"addmm", "8x16 8x256 256x16", "R S1 S0", "S1"},
        std::array{"scaled-mm", "16x256 256x16 scalar scalar", "S1 S0 R R", "S0"},
        std::array{"matmul", "2x8x256 256x16", "S2 S0", "R"}}) {
    Chain chain = chain_of(op, {{"shapes", shapes}, {"placements", placements}, {"to", target}});
    chain.options = {{"mesh", "4"}};
    const auto graph = std::make_shared<const Graph>(graph_of(chain));
    Query query = with_plan(sharded_query(*graph, {}, catalog), dtensor_plan(graph, 4));
    ASSERT_EQ(query.op->choices(query).size(), 1) << op;
    query.choices[query.op->choices(query).front().name] = std::string("chunked");
    for (const kernels::ScheduleRun& run : kernels::run_sharded(query, *backend))
      EXPECT_EQ(run.verdict.wrong, 0) << op << run.verdict.first_wrong;
  }
}

TEST(ShardedOps, HaveTheGradientsOfCalculus) {
  const Flags options{{"mesh", "1"}, {"shapes", "2 1x1 1x2"}, {"placements", "R R R"}, {"alpha", "2"},
                      {"beta", "3"}, {"dtype", "fp32"},       {"backward", "yes"}};
  Chain chain = chain_of("addmm", options);
  chain.options = options;
  const auto graph = std::make_shared<const Graph>(graph_of(chain));
  Catalog catalog;
  const Query query = with_plan(sharded_query(*graph, {}, catalog), dtensor_plan(graph, 1));
  // The bias is (1, 2), A (3), B (5, 7), and the output's gradient (11, 13).
  const std::map<std::string, std::vector<double>> inputs{
      {"input 0", {1, 2}}, {"input 1", {3}}, {"input 2", {5, 7}}, {"output's gradient", {11, 13}}};
  std::vector<double> results;
  const auto fill = [&](int /*unused*/, const Buffer& buffer, const kernels::Matrix& into) {
    for (int64_t at = 0; at < into.columns; ++at) kernels::set_value(into, 0, at, inputs.at(buffer.name)[at]);
  };
  const auto keep = [&](const kernels::Output& output) {
    for (int64_t at = 0; output.buffer.role == Buffer::Role::output && at < output.values.columns; ++at)
      results.push_back(kernels::value_at(output.values, 0, at));
    return kernels::Verdict{};
  };
  kernels::run_schedules({query, {&query.op->schedules.front()}, fill, keep},
                         *kernels::open_backend("cpu", Seconds(60)));
  EXPECT_THAT(results, testing::ElementsAre(33, 48, 33, 39, 2 * (55 + 91), 66, 78));
}

}  // namespace
}  // namespace fusesim::test
