#pragma once

#include "fusesim/cli/command_line.hpp"

namespace fusesim::cli {

/// Whether a shell is asking for completions of the last word, in which case no command runs.
bool is_completing();

/// Prints one candidate per line. If there are none, the shell offers files.
int print_completions(const std::vector<commands::Command>& commands, const std::vector<std::string>& words);

commands::Command completion_command();

}  // namespace fusesim::cli
