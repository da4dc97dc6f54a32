#pragma once

#include "fusesim/commands/common/command.hpp"
#include "fusesim/models/sharding/plan.hpp"

// `fusesim shard` plans and predicts. For --run it starts `fusesim-bench shard` with the same words and its plan.

namespace fusesim::commands {

/// The `shard` command, without its `run` function.
Command shard_description();

std::shared_ptr<const sharding::Graph> graph_of(const Arguments& arguments);
Query machine_of(const Arguments& arguments, const sharding::Graph& graph, Catalog& catalog);

}  // namespace fusesim::commands
