#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "fusesim/models/cases/case_file.hpp"

namespace fusesim::cli {

inline constexpr int exit_done = 0;
inline constexpr int exit_check_failed = 1;
inline constexpr int exit_bad_input = 2;

/// What the command line held.
struct Arguments {
  std::string command;  ///< As a shell would take it again.
  std::vector<std::string> operands;
  Flags query;    ///< The flags of a query, with all of --set as one.
  Flags options;  ///< The command's own. One that takes no value has an empty one.

  bool has(const std::string& option) const { return options.contains(option); }
  std::optional<std::string> option(const std::string& name) const;
  /// The first operand, or "".
  std::string subject() const { return operands.empty() ? "" : operands.front(); }
};

struct Command {
  enum class Operands : uint8_t { none, optional, one, several, any };
  enum class QueryFlags : uint8_t { none, only_set, all };

  std::string name;
  std::string summary;
  /// Prints its answer, and returns the exit status.
  std::function<int(const Arguments&)> run;
  std::vector<std::string> examples;
  Operands operands = Operands::none;
  FlagInfo operand;
  QueryFlags query_flags = QueryFlags::none;
  std::vector<FlagInfo> options;  ///< All commands also take --json.
  std::vector<std::string> required;
};

/// Parses the words after the program's name, runs the command, and returns its status.
int run_command(const std::vector<Command>& commands, const std::vector<std::string>& words);

/// The same for `main`, with any error as a message and a status.
int run_command_line(const std::vector<Command>& commands, int count, char** words);

/// The operand of a command that takes a query.
FlagInfo op_operand();

FlagInfo no_fold_option();

/// --case-index, for a command whose operand may name test cases.
FlagInfo case_index_option();
std::vector<TestCase> chosen_cases(const Arguments& arguments);

/// An op's schedules and flags, for `ops OP` and for help.
std::string describe_op(const Op& op);

}  // namespace fusesim::cli
