#pragma once

#include "fusesim/commands/common/command.hpp"

namespace fusesim::cli {

inline constexpr int exit_done = 0;
inline constexpr int exit_check_failed = 1;
inline constexpr int exit_bad_input = 2;

/// Parses the words of `main`, runs the command and prints its answer. Any error becomes a message and a status.
int run_command_line(const std::vector<commands::Command>& commands, int count, char** words);

}  // namespace fusesim::cli
