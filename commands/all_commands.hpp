#pragma once

#include "fusesim/commands/common/command.hpp"

namespace fusesim::commands {

/// The commands of `fusesim`, in the order of its help.
const std::vector<Command>& all_commands();

// Each command is defined in the file of the same name.
Command predict_command();
Command tune_command();
Command shard_command();
Command check_command();
Command calibrate_command();
Command validate_command();
Command trace_command();
Command replay_command();
Command systems_command();
Command ops_command();

}  // namespace fusesim::commands
