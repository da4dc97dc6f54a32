#pragma once

#include "fusesim/commands/common/command.hpp"

// The commands of `fusesim-bench`, which has the kernels and no simulator.

namespace fusesim::commands {

Command run_command();
Command bench_command();
/// The command that `fusesim shard --run` starts, passing its plan.
Command shard_run_command();

}  // namespace fusesim::commands
