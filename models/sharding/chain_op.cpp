#include "fusesim/models/sharding/chain_op.hpp"

namespace fusesim::sharding {
namespace {

struct PlacedChain {
  graphs::ShardedPlan plan;
  graphs::Graph graph;
};

const PlacedChain& chain_in(const Query& query) { return *query.options.get<std::shared_ptr<const PlacedChain>>(); }

std::vector<Choice> choices_of(const Query& query) { return choices_in(chain_in(query).graph); }

Schedule chain_schedule(const Query& query, const ScheduleKind& kind) {
  const graphs::Graph& placed = chain_in(query).graph;
  Flags schedules;
  if (&kind != &query.op->schedules.front() && lines_lie_alike(placed, placed.mesh, 0, query.placement)) {
    for (const Choice& choice : choices_of(query)) schedules[choice.name] = option_of(query, choice);
  }
  return schedule_of(query, query.placement,
                     [graph = std::make_shared<const graphs::Graph>(fuse(placed, schedules))](
                         Builder& b, const Query& own) { lower(b, own, *graph); });
}

}  // namespace

Query sharded_query(const graphs::Graph& graph, Flags flags, Catalog& catalog) {
  static const Op op{.name = "sharded chain",
                     .schedules = {{"serial", {}, "each collective alone", "DTensor"},
                                   {"fused", {}, "collectives inside their products", "a fused op for each"}},
                     .make_schedule = chain_schedule,
                     .multiplies = true,
                     .choices = choices_of};
  flags.insert({{"ranks", std::to_string(graph.mesh.ranks())}, {"bytes", "1"}});
  Query query = parse_query("all-reduce", flags, catalog);
  query.op = &op;
  query.sizes.clear();
  for (const graphs::Node& node : graph.nodes) {
    if (node.kind < graphs::Node::Kind::product || node.kind > graphs::Node::Kind::grouped_weights) continue;
    query.dtype = graph.values[node.inputs[node.first_operand()]].dtype;
    require_feasible(query);
  }
  return query;
}

Query with_plan(Query query, graphs::ShardedPlan plan) {
  graphs::Graph placed = shard(plan);
  query.options.get<std::shared_ptr<const PlacedChain>>() =
      std::make_shared<const PlacedChain>(PlacedChain{std::move(plan), std::move(placed)});
  query.choices.clear();
  return query;
}

const graphs::ShardedPlan& plan_in(const Query& query) { return chain_in(query).plan; }

std::string fusion_of(const Query& query, const graphs::Exchange& exchange) {
  const graphs::Graph& graph = chain_in(query).graph;
  for (const graphs::Fusion& fusion : fusions_in(graph)) {
    const graphs::Node& own = graph.nodes[fusion.move];
    if (own.origin != std::pair<int, int>(exchange.node, exchange.input) ||
        own.move.value().text() != exchange.move.text())
      continue;
    const std::string& option = option_of(query, fusion.choice);
    return option == "serial" ? "" : option;
  }
  return "";
}

}  // namespace fusesim::sharding
