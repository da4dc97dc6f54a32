#include "fusesim/cli/command_line.hpp"
#include "fusesim/viewer/gui/view_command.hpp"

int main(int count, char** words) {
  return fusesim::cli::run_command_line({fusesim::commands::view_command()}, count, words);
}
