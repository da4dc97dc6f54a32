#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "fusesim/commands/common/output.hpp"
#include "fusesim/models/ops/query.hpp"

namespace fusesim::commands {

/// A request to a command from a front end, such as the command line or Python.
struct Arguments {
  std::string command;  ///< The request as a shell command line.
  std::vector<std::string> operands;
  Flags query;    ///< The query's flags, with every --set joined into one.
  Flags options;  ///< The command's own flags. A flag that takes no value maps to "".
  /// The front shows text, so a command with several cases prints each as it ends. A later failure then loses none.
  bool prints_cases_at_once = false;

  bool has(const std::string& option) const { return options.contains(option); }
  std::optional<std::string> option(const std::string& name) const;
  /// The first operand, or "".
  std::string subject() const { return operands.empty() ? "" : operands.front(); }
};

/// The result of any command, as a front end sees it.
struct Answer {
  std::function<void(const Write&)> write_json;
  std::function<void()> print_text;  ///< The text goes to standard output, and the warnings to standard error.
  bool ok = true;                    ///< No check has failed.
};

struct Command {
  enum class Operands : uint8_t { none, optional, one, several, any };
  enum class QueryFlags : uint8_t { none, only_set, all };

  std::string name;
  std::string summary;
  std::function<Answer(const Arguments&)> run;  ///< Empty if another program runs the command.
  std::vector<std::string> examples;
  Operands operands = Operands::none;
  FlagInfo operand;
  QueryFlags query_flags = QueryFlags::none;
  std::vector<FlagInfo> options;  ///< All commands also take --json.
  std::vector<std::string> required;
};

/// Wraps a function from arguments to a result as a command's `run`. The result is a struct with `to_json` and
/// `print_text` overloads, and a member `ok` if it can fail. A result too large for `to_json` has `write_json`.
template <typename Function>
std::function<Answer(const Arguments&)> answering(const Function& function) {
  return [function = std::decay_t<Function>(function)](const Arguments& arguments) {
    const auto result = std::make_shared<const decltype(function(arguments))>(function(arguments));
    Answer answer{.print_text = [result] { print_text(*result); }};
    answer.write_json = [result](const Write& write) {
      if constexpr (requires { write_json(*result, write); }) {
        write_json(*result, write);
      } else {
        write(json_text(to_json(*result)));
      }
    };
    if constexpr (requires { result->ok; }) answer.ok = result->ok;
    return answer;
  };
}

/// A flag that names a file which the command writes.
inline FlagInfo output_flag(std::string name, std::string value, std::string help) {
  return {.name = std::move(name), .value = std::move(value), .help = std::move(help), .is_output = true};
}

/// The flags of a query that the command takes.
std::vector<FlagInfo> query_flags_of(const Command& command);

/// Builds a command's arguments from named flags, for a front end with no command line. A switch is "yes" or "no".
/// Fails on an unknown or missing flag, and on too few or too many operands.
Arguments arguments_for(const Command& command, std::vector<std::string> operands, const Flags& flags);

/// The path that an output flag names, where "-" is standard output. Fails now if it could not be written later.
std::string safe_output(const std::string& flag, const std::string& given, const Arguments& arguments);

/// Runs the command. It first refuses an output that cannot be written, or that would replace an input.
Answer answer_to(const Command& command, Arguments arguments);

inline constexpr const char* view_summary = "Opens a window onto traces or a prediction";
inline constexpr const char* run_summary = "Executes schedules on real ranks, checks their numbers and times them";
inline constexpr const char* bench_summary = "Times this machine's kernels and transfers, for calibrate";

}  // namespace fusesim::commands
