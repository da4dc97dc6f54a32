#pragma once

#include "fusesim/commands/common/command.hpp"
#include "fusesim/models/cases/case_file.hpp"

// The options shared by the commands that take an op.

namespace fusesim::commands {

/// The operand of a command that takes a query.
FlagInfo op_operand();

FlagInfo no_fold_option();

/// --case-index, for a command whose operand may name test cases.
FlagInfo case_index_option();
std::vector<TestCase> chosen_cases(const Arguments& arguments);

/// An op's schedules and flags, for `ops OP` and for help.
std::string describe_op(const Op& op);

}  // namespace fusesim::commands
