#pragma once

#include "fusesim/base/json.hpp"
#include "fusesim/sim/replay/changes.hpp"

namespace fusesim::commands {

/// Prints nothing without a verdict. `replay` is the command that the changes' flags are added to.
void print_diagnosis(const replay::Diagnosis& diagnosis, const std::string& replay);

/// Null without a verdict.
Json diagnosis_json(const replay::Diagnosis& diagnosis);

}  // namespace fusesim::commands
