#include "fusesim/cli/command_line.hpp"
#include "fusesim/commands/execute/execute_commands.hpp"

int main(int count, char** words) {
  using namespace fusesim::commands;
  return fusesim::cli::run_command_line({run_command(), bench_command(), shard_run_command()}, count, words);
}
