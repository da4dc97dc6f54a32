#include "fusesim/commands/all_commands.hpp"

#include "fusesim/commands/sweep_command.hpp"

namespace fusesim::commands {

const std::vector<Command>& all_commands() {
  static const std::vector<Command> commands{
      predict_command(),    sweep_command(),          tune_command(),      shard_command(),    check_command(),
      {"run", run_summary}, {"bench", bench_summary}, calibrate_command(), validate_command(), trace_command(),
      replay_command(),     {"view", view_summary},   systems_command(),   ops_command(),
  };
  return commands;
}

}  // namespace fusesim::commands
