#pragma once

#include "fusesim/calibration/fit/validate.hpp"
#include "fusesim/commands/common/command.hpp"

// The options and JSON output that `validate` and `calibrate` share.

namespace fusesim::commands {

FlagInfo inputs_operand();
/// Adds the flags that say what a log leaves out.
std::vector<FlagInfo> with_log_hints(std::vector<FlagInfo> options);

Json score_json(const Errors& errors);
Json score_json(const Scores& scores);

}  // namespace fusesim::commands
