#include "fusesim/commands/common/command.hpp"

#include <filesystem>

#include "fusesim/base/command_files.hpp"
#include "fusesim/base/error.hpp"
#include "fusesim/base/report_file.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/writing.hpp"

namespace fusesim::commands {
namespace {

/// Records the input files up front. The readers record them too, but some run on other threads, and a bad output must
/// be refused before any work.
void note_files(const Command& command, const Arguments& arguments) {
  for (const std::string& operand : arguments.operands) note_input(operand);
  for (const Flags* flags : {&arguments.query, &arguments.options}) {
    for (const auto& [name, value] : *flags) {
      const auto names_input = [&flag_name = name](const FlagInfo& flag) {
        return flag.name == flag_name && flag.names_an_input();
      };
      const bool is_read =
          std::ranges::any_of(flags == &arguments.query ? query_flags() : command.options, names_input);
      // In a sweep, the value may be a list of files.
      std::error_code ignored;
      const auto paths = std::filesystem::exists(value, ignored) ? std::vector{value} : split(value, ",");
      for (const std::string& path : paths) is_read ? note_input(path) : note_path(path);
    }
  }
}

void require_safe_outputs(const Command& command, Arguments& arguments) {
  std::vector<std::string> taken;
  for (const FlagInfo& flag : command.options) {
    const std::string& name = flag.name;
    if (!flag.is_output || !arguments.has(name)) continue;
    std::string& path = arguments.options[name];
    const std::string flag_name = name == "output" ? "-o" : "--" + name;
    path = safe_output(flag_name, path, arguments);
    at_place(flag_name, [&] {
      if (name == "report") require_report_format(path);
      const auto is_same_file = [&](const std::string& other) { return is_same_path(path, other); };
      if (!is_stream(path) && std::ranges::any_of(taken, is_same_file))
        fail("{} is another output too; give each a file of its own", printable(path));
    });
    taken.push_back(path);
  }
}

void require_operands(const Command& command, const std::vector<std::string>& operands) {
  using Operands = Command::Operands;
  if (operands.empty() && (command.operands == Operands::one || command.operands == Operands::several))
    fail("{} is required", command.operand.name);
  const size_t most = command.operands == Operands::none ? 0 : 1;
  if (command.operands < Operands::several && operands.size() > most)
    fail("'{}' is one operand too many for {}", printable(operands[most]), command.name);
}

}  // namespace

std::optional<std::string> Arguments::option(const std::string& name) const {
  return has(name) ? std::optional(options.at(name)) : std::nullopt;
}

std::vector<FlagInfo> query_flags_of(const Command& command) {
  std::vector<FlagInfo> flags;
  std::ranges::copy_if(query_flags(), std::back_inserter(flags), [&](const FlagInfo& flag) {
    return command.query_flags == Command::QueryFlags::all ||
           (command.query_flags == Command::QueryFlags::only_set && flag.name == "set");
  });
  return flags;
}

Arguments arguments_for(const Command& command, std::vector<std::string> operands, const Flags& flags) {
  require_operands(command, operands);
  Arguments arguments{"fusesim " + command.name + " --json", std::move(operands), {}, {{"json", ""}}};
  const std::vector<FlagInfo> query_list = query_flags_of(command);
  for (const auto& [name, value] : flags) {
    const auto option = std::ranges::find(command.options, name, &FlagInfo::name);
    if (option == command.options.end() && std::ranges::count(query_list, name, &FlagInfo::name) == 0) {
      std::vector<std::string> valid;
      for (const auto* list : {&query_list, &command.options}) {
        for (const FlagInfo& flag : *list) valid.push_back("--" + flag.name);
      }
      fail_unknown("flag", "--" + name, valid);
    }
    if (option == command.options.end()) {
      arguments.query[name] = value;
    } else if (!option->value.empty()) {
      arguments.options[name] = value;
    } else if (at_place("--" + name, [&text = value] { return parse_truth(text); })) {
      arguments.options[name];
    }
    arguments.command += " " + shell_word(fmt::format("--{}={}", name, value));
  }
  for (const std::string& name : command.required) {
    if (!arguments.has(name)) fail("--{} is required", name);
  }
  for (const std::string& operand : arguments.operands) arguments.command += " " + shell_word(operand);
  return arguments;
}

std::string safe_output(const std::string& flag, const std::string& given, const Arguments& arguments) {
  const std::string path = given == "-" ? "/dev/stdout" : given;
  at_place(flag, [&] {
    require_writable(path);
    if (path == "/dev/stdout" && arguments.has("json"))
      fail("with --json, standard output holds only that; name a file");
  });
  return path;
}

Answer answer_to(const Command& command, Arguments arguments) {
  const CommandFiles files;
  note_files(command, arguments);
  require_safe_outputs(command, arguments);
  return command.run(arguments);
}

}  // namespace fusesim::commands
