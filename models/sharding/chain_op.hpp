#pragma once

#include "fusesim/models/graph/passes.hpp"

// A chain with its plan, as a query.

namespace fusesim::sharding {

/// The machine that `flags` describe, with the mesh's ranks on it, and no plan yet.
Query sharded_query(const graphs::Graph& graph, Flags flags, Catalog& catalog);
Query with_plan(Query query, graphs::ShardedPlan plan);
const graphs::ShardedPlan& plan_in(const Query& query);

/// The schedule of the product that a collective is fused with; "" if it runs alone.
std::string fusion_of(const Query& query, const graphs::Exchange& exchange);

/// The strategies and the fusions, as one word for --plan, and back.
std::string plan_text(const Query& query);
Query with_plan_text(const Query& machine, std::shared_ptr<const graphs::Graph> graph, const std::string& text);

}  // namespace fusesim::sharding
