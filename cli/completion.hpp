#pragma once

#include "fusesim/cli/command_line.hpp"

namespace fusesim::cli {

/// Whether a shell asks what the last word may become, and nothing is to be run.
bool is_completing();

/// A candidate a line. With none, the shell offers files.
int print_completions(const std::vector<commands::Command>& commands, const std::vector<std::string>& words);

commands::Command completion_command();

}  // namespace fusesim::cli
