#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "fusesim/base/files.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/operands/shard.hpp"
#include "fusesim/models/sharding/chain.hpp"
#include "fusesim/models/sharding/chain_op.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

using namespace graphs;
using namespace sharding;
using Words = std::vector<std::string>;

ShardedPlan planned(const Chain& chain, int ranks_per_node = 1) {
  return dtensor_plan(std::make_shared<const Graph>(graph_of(chain)), ranks_per_node);
}

Chain one_op(const std::string& op, const Flags& options) {
  Chain chain = chain_of(op, options);
  chain.options = options;
  return chain;
}

std::string collectives_of(const ShardedPlan& plan, bool backward) {
  Words names;
  for (size_t node = 0; node < plan.strategies.size(); ++node) {
    for (const Exchange& each :
         plan.graph->nodes[node].is_backward() == backward ? plan.exchanges_of(node) : std::vector<Exchange>{})
      names.push_back(each.name());
  }
  return join(names, " ");
}

size_t main_node(const Graph& graph) { return std::ranges::find(graph.nodes, 0, &Node::call) - graph.nodes.begin(); }

/// The plan, written in the columns of the recorded cases.
Words record_of(const ShardedPlan& plan) {
  const Graph& graph = *plan.graph;
  Words inputs;
  for (const Placements& each : plan.strategies[main_node(graph)].inputs) inputs.push_back(placements_text(each));
  Words record{join(inputs, " "), placements_text(plan.placements[graph.outputs.back()]), collectives_of(plan, false)};
  Words gradients;
  for (const auto& [input, gradient] : graph.gradients) gradients.push_back(placements_text(plan.placements[gradient]));
  if (!gradients.empty()) record.insert(record.end(), {join(gradients, " "), collectives_of(plan, true)});
  return record;
}

/// Whether the recorded strategy costs just what ours does.
bool is_a_tie(const ShardedPlan& plan, const std::string& recorded, int ranks_per_node) {
  const size_t node = main_node(*plan.graph);
  ShardedPlan before{plan.graph};
  for (size_t index = 0; index < node; ++index) before.take(plan.picks[index], plan.strategies[index]);
  const double own = dtensor_cost(before, plan.strategies[node], ranks_per_node);
  return std::ranges::any_of(before.candidates(), [&](const Strategy& each) {
    return each.inputs != plan.strategies[node].inputs &&
           std::ranges::equal(each.inputs, split(recorded, " "), {}, placements_text) &&
           std::abs(dtensor_cost(before, each, ranks_per_node) / own - 1) < 1e-13;
  });
}

Chain chain_for(const Json& group, const Json& row) {
  const std::string op = group["op"];
  Words shapes;
  for (const Json& shape : op == "redistribute" ? Json::array({group["shape"]}) : group["shapes"])
    shapes.push_back(shape_text(shape));
  Flags options{{"mesh", shape_text(group["mesh"])},
                {"shapes", join(shapes, " ")},
                {"placements", row[0]},
                {"dtype", op == "redistribute" ? group["dtype"] : group["dtypes"][0]}};
  if (op == "redistribute") options["to"] = row[1];
  if (op == "tensordot") options["dims"] = "0:0";
  if (op != "redistribute" && row.size() == 6) options["backward"] = "yes";
  return one_op(op, options);
}

void expect_redistribution(const Json& group, const Json& row) {
  if (row[2] == "refused") {
    EXPECT_THAT(error_of([&] { planned(chain_for(group, row)); }), HasSubstr("cannot become Partial")) << row;
    return;
  }
  const ShardedPlan plan = planned(chain_for(group, row));
  std::array<Words, 3> got;
  for (const Move& move : plan.moves_of(1, 0)) got[0].push_back(move.text());
  for (int at = 0; at < 8; ++at)
    got.at(1 + at / 4)
        .push_back(shape_text(plan.graph->mesh.local_shape(group["shape"], plan.placements[at / 4], at % 4)));
  EXPECT_EQ(Json({join(got[0], " "), collectives_of(plan, false), join(got[1], " "), join(got[2], " ")}),
            Json({row[3], row[4], row[5], row[6]}))
      << row;
}

/// Checks one recorded case. Returns whether our plan differs from it only by a tie in cost.
bool expect_op(const Json& group, const Json& row) {
  if (row[1].get<std::string>().starts_with("ERR")) {
    EXPECT_THAT(error_of([&] { planned(chain_for(group, row)); }), HasSubstr("input 0: its dimension 1")) << row;
    return false;
  }
  const ShardedPlan plan = planned(chain_for(group, row), group["devices_per_host"]);
  Words wanted(row.begin() + 1, row.end());
  std::erase(wanted, "!kernel");
  if (is_a_tie(plan, wanted[0], group["devices_per_host"])) return true;
  EXPECT_EQ(record_of(plan), wanted) << group["op"] << group["tag"] << group["mesh"] << row[0];
  return false;
}

class RecordedCases : public testing::TestWithParam<int> {};

TEST_P(RecordedCases, MatchPyTorchButForTies) {
  if (measurement_path("").empty()) GTEST_SKIP() << "the recorded cases are not here";
  Json group;
  int cases = 0;
  int ties = 0;
  for (const std::string& line :
       split(read_text_file(measurement_path("sharding/dtensor.jsonl.gz"), size_t{1} << 26U), "\n")) {
    if (line.starts_with('{')) group = Json::parse(line);
    if (line.starts_with('{') || cases++ % 2 != GetParam()) continue;
    group["op"] == "redistribute" ? expect_redistribution(group, Json::parse(line))
                                  : void(ties += expect_op(group, Json::parse(line)) ? 1 : 0);
    if (HasFailure()) return;
  }
  EXPECT_EQ(cases, 52'330);
  EXPECT_LT(ties, 20);
}

INSTANTIATE_TEST_SUITE_P(Halves, RecordedCases, testing::Values(0, 1));

TEST(ShardedChains, OfScaledProductsAndAttentionNeedNoCollective) {
  for (const auto& [scales, placements] : {std::pair{"scalar scalar", "R R R R"},
                                           {"1 1", "R S1 R R"},
                                           {"1 1", "S1 S0 R R"},
                                           {"16x1 1x128", "R R R R"},
                                           {"16x1 1x128", "R S1 R S1"},
                                           {"16x4 4x128", "S1 S0 S1 S0"}})
    EXPECT_EQ(collectives_of(planned(one_op("scaled-mm", {{"mesh", "4"},
                                                          {"shapes", std::string("16x64 64x128 ") + scales},
                                                          {"placements", placements}})),
                             false),
              "");
  for (const char* each : {"R", "S0", "S1"}) {
    const std::string all = fmt::format("{0} {0} {0}", each);
    EXPECT_EQ(
        record_of(planned(one_op(
            "sdpa", {{"mesh", "4"}, {"shapes", "4x8x8x8 4x8x8x8 4x8x8x8"}, {"placements", all}, {"backward", "yes"}}))),
        (Words{all, each, "", all, ""}));
  }
}

TEST(ShardedChains, OfTwoGroupedProductsDependOnTheirStrides) {
  const auto with_width = [](int width) {
    const Flags offsets{{"offsets", "16,64"}};
    return record_of(planned({{{"x", "64x16", "R"},
                               {"w1", fmt::format("2x16x{}", width), "S2"},
                               {"w2", fmt::format("2x{}x16", width), "S1"}},
                              {{"grouped-mm", {"x", "w1"}, "h", offsets}, {"grouped-mm", {"h", "w2"}, "y", offsets}},
                              {{"mesh", "4"}, {"gradient", "S0"}}}));
  };
  EXPECT_THAT(with_width(32), testing::ElementsAre(testing::_, "P", "", testing::_, "ag0"));
  EXPECT_THAT(with_width(16), testing::ElementsAre(testing::_, "R", "ag0 ag0", testing::_, "ag0 ag0 ag0 ag0"));
}

TEST(ShardedChains, LeaveWeightsWhereTheyAre) {
  const auto with = [](bool is_weight) {
    return record_of(planned({{{"x", "8192x8192", "S0"}, {"w", "8192x1024", "S1", "", is_weight}},
                              {{"mm", {"x", "w"}, "y"}},
                              {{"mesh", "8"}}}));
  };
  // The weight is the smaller, so DTensor gathers that.
  EXPECT_EQ(with(false), (Words{"S0 R", "S0", "ag0"}));
  EXPECT_EQ(with(true), (Words{"R S1", "S1", "ag0"}));
  // A replicated weight's gradient is summed, where DTensor would leave it Partial.
  const Words trained = record_of(planned({{{"x", "8x8", "S0"}, {"w", "8x8", "R", "", true}},
                                           {{"mm", {"x", "w"}, "y"}},
                                           {{"mesh", "2"}, {"backward", "yes"}}}));
  EXPECT_EQ(trained, (Words{"S0 R", "S0", "", "S0 R", "ar0"}));
  EXPECT_THAT(error_of([] {
                planned({{{"x", "8x8", "R"}, {"w", "8x8", "P", "", true}}, {{"mm", {"x", "w"}, "y"}}, {{"mesh", "2"}}});
              }),
              HasSubstr("leaves its weights"));
}

TEST(Zigzags, GiveEachRankAnEarlyAndALateChunk) {
  const ShardedPlan plan = planned(one_op("mm", {{"mesh", "3"}, {"shapes", "12x1 1x1"}, {"placements", "Z0 R"}}));
  EXPECT_EQ(record_of(plan), (Words{"Z0 R", "Z0", ""}));
  const Graph graph = shard(plan);
  std::vector<int64_t> rows(12);
  for (int at = 0; at < 12; ++at)
    rows[at] = graph.shard_of(graph.values[graph.outputs.back()], at / 4)->whole_index(at % 4);
  EXPECT_THAT(rows, testing::ElementsAre(0, 1, 10, 11, 2, 3, 8, 9, 4, 5, 6, 7));
  // Attention trades its positions for heads.
  const std::string heads = "1x4x65536x128 ";
  EXPECT_EQ(record_of(planned(
                one_op("sdpa", {{"mesh", "4"}, {"shapes", heads + heads + heads}, {"placements", "Z2 Z2 Z2"}}))),
            (Words{"S1 S1 S1", "S1", "aa0 aa0 aa0"}));
  EXPECT_THAT(error_of([] {
                planned(one_op("t", {{"mesh", "4"}, {"shapes", "12x4"}, {"placements", "Z0"}}));
              }),
              HasSubstr("two equal chunks a rank"));
}

TEST(ShardedOps, AreRefusedWithTheTensorAndTheDimension) {
  const auto refusal = [](const char* shapes, const char* placements) {
    return error_of([&] { planned(one_op("mm", {{"mesh", "2x2"}, {"shapes", shapes}, {"placements", placements}})); });
  };
  EXPECT_THAT(refusal("4x4 4x4", "RR RS2"), HasSubstr("input 1: mesh dimension 1 shards its dimension 2"));
  EXPECT_THAT(refusal("4x4 4x4", "S0 RR"),
              HasSubstr("input 0: 'S0' places it on 1 mesh dimensions, and the mesh has 2"));
  EXPECT_THAT(refusal("4x3 4x4", "RR RR"), HasSubstr("dimension 1 of input 0 is 3, and dimension 0 of input 1 is 4"));
}

}  // namespace
}  // namespace fusesim::test
