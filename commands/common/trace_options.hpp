#pragma once

#include "fusesim/commands/common/command.hpp"
#include "fusesim/traces/analysis/figures.hpp"
#include "fusesim/traces/read/kernel_names.hpp"

// The options that `trace`, `replay` and `view` share.

namespace fusesim::commands {

std::vector<FlagInfo> with_trace_options(std::vector<FlagInfo> options);

std::vector<FlagInfo> with_name_options(std::vector<FlagInfo> options);

/// Adds the replay's what-if options that are not query flags.
std::vector<FlagInfo> with_replay_options(std::vector<FlagInfo> options);

Flags replay_what_if(const Arguments& arguments);

NamePatterns name_patterns(const Arguments& arguments);

/// The time windows that --step or --window selects; without either, the whole trace.
Windows chosen_windows(const Arguments& arguments, const Trace& trace);

}  // namespace fusesim::commands
