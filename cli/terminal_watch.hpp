#pragma once

#include "fusesim/commands/common/command.hpp"

namespace fusesim::cli {

/// The command, with its progress on standard error if that is a terminal. Ctrl-C ends its search, if it is in one, and
/// otherwise the program.
commands::Command watched(commands::Command command);

/// If Ctrl-C came, ends the program by that signal, so that a shell's loop ends too.
void end_if_interrupted();

}  // namespace fusesim::cli
