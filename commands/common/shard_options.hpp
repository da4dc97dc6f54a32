#pragma once

#include "fusesim/commands/common/command.hpp"
#include "fusesim/models/sharding/chain.hpp"
#include "fusesim/models/sharding/chain_op.hpp"

// `fusesim shard` plans and predicts. For --run it starts `fusesim-bench shard` with the same words and its plan.

namespace fusesim::commands {

/// The `shard` command, without its `run` function.
Command shard_description();

std::shared_ptr<const graphs::Graph> graph_of(const Arguments& arguments);
Query machine_of(const Arguments& arguments, const graphs::Graph& graph, Catalog& catalog);

}  // namespace fusesim::commands
