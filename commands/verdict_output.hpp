#pragma once

#include "fusesim/base/json.hpp"
#include "fusesim/sim/replay/changes.hpp"

namespace fusesim::commands {

/// Prints nothing without a verdict. `replay` is the command that the changes' flags are added to.
void print_diagnosis(const replay::Diagnosis& diagnosis, const std::string& replay);

/// Sets `bound`, `advice` and `verdict`, which are null without a verdict.
void add_diagnosis(Json& result, const replay::Diagnosis& diagnosis);

}  // namespace fusesim::commands
