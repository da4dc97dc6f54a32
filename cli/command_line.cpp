#include "fusesim/cli/command_line.hpp"

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/cli/completion.hpp"
#include "fusesim/commands/common/op_options.hpp"
#include "fusesim/models/ops/own_kinds.hpp"

namespace fusesim::cli {
namespace {

using namespace commands;

std::string examples_text(const std::vector<std::string>& examples) { return "Examples:\n  " + join(examples, "\n  "); }

class CommandLine {
 public:
  explicit CommandLine(const std::vector<Command>& commands) {
    app_.set_version_flag("--version", "fusesim " FUSESIM_VERSION);
    app_.allow_extras();
    app_.require_subcommand(0, 1);
    for (const Command& command : commands) add(command);
    app_.footer(examples_text({commands.front().examples.front(), "fusesim " + commands.front().name + " --help"}));
  }

  int run(const std::vector<std::string>& words) {
    try {
      app_.parse(std::vector(words.rbegin(), words.rend()));
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      refuse_leftovers();
      const auto chosen = app_.get_subcommands();
      fail("{}; see fusesim {}--help", printable(error.what()), chosen.empty() ? "" : chosen.front()->get_name() + " ");
    }
    refuse_leftovers();
    if (app_.get_subcommands().empty()) {
      fmt::print(stderr, "{}", app_.help());
      return exit_bad_input;
    }
    arguments_.command = "fusesim";
    for (const std::string& word : words) arguments_.command += " " + shell_word(word);
    if (!settings_.empty()) arguments_.query["set"] = join(settings_, " ");
    arguments_.prints_cases_at_once = !arguments_.has("json");
    const Answer answer = answer_to(*commands_.at(app_.get_subcommands().front()), arguments_);
    arguments_.has("json") ? answer.write_json([](std::string_view text) { fmt::print("{}", text); })
                           : answer.print_text();
    // The answer may hold MPI open, and once that closes a launcher ends all processes as soon as one fails.
    std::fflush(stdout);
    return answer.ok ? exit_done : exit_check_failed;
  }

 private:
  static CLI::Option* add_flag(CLI::App* parser, const FlagInfo& flag, Flags& values) {
    const std::string names = (flag.name == "output" ? "-o,--" : "--") + flag.name;
    if (flag.value.empty())
      return parser->add_flag_callback(
          names, [&values, name = flag.name] { values[name]; }, flag.help);
    if (flag.value == "SHAPE..." || flag.value == "PLACEMENT...") {
      const auto store_all = [&values, name = flag.name](const std::vector<std::string>& words) {
        values[name] = join(words, " ");
      };
      return parser->add_option_function<std::vector<std::string>>(names, store_all, flag.help)
          ->type_name(flag.value.substr(0, flag.value.find('.')));
    }
    const bool is_switch = flag.value == "yes|no" || flag.value.ends_with(']');
    const auto store = [&values, is_switch, name = flag.name](const std::string& text) {
      values[name] = is_switch && text.empty() ? "yes" : text;
    };
    return parser->add_option_function<std::string>(names, store, flag.help)
        ->type_name(flag.value)
        ->expected(is_switch ? 0 : 1, 1);
  }

  void add_operands(CLI::App* parser, const Command& command) {
    using Operands = Command::Operands;
    if (command.operands == Operands::none) return;
    const FlagInfo& operand = command.operand;
    CLI::Option* option =
        command.operands >= Operands::several
            ? parser->add_option(operand.name, arguments_.operands, operand.help)
            : parser->add_option_function<std::string>(
                  operand.name, [this](const std::string& text) { arguments_.operands = {text}; }, operand.help);
    option->required(command.operands == Operands::one || command.operands == Operands::several)->type_name("");
  }

  void add(const Command& command) {
    CLI::App* parser = app_.add_subcommand(command.name, command.summary);
    commands_[parser] = &command;
    parser->footer(examples_text(command.examples));
    add_operands(parser, command);
    for (const FlagInfo& flag : query_flags_of(command)) {
      if (flag.name == "set") {
        parser->add_option("--set", settings_, flag.help)->type_name(flag.value)->allow_extra_args(false);
      } else {
        add_flag(parser, flag, arguments_.query);
      }
    }
    for (const FlagInfo& flag : command.options) {
      add_flag(parser, flag, arguments_.options)->required(std::ranges::count(command.required, flag.name) > 0);
    }
    add_flag(parser, {"json", "", "print one JSON document"}, arguments_.options);
    if (command.query_flags != Command::QueryFlags::all) return;
    parser->footer([this, &command] {
      const bool is_op = (command.operands != Command::Operands::any && !names_cases(arguments_.subject())) ||
                         std::ranges::count(all_ops(), arguments_.subject(), &Op::name) > 0;
      return arguments_.operands.empty() || !is_op ? "" : describe_op(find_op(arguments_.subject()));
    });
  }

  /// Fails on the first word that the parser left over, and suggests the nearest valid one.
  void refuse_leftovers() const {
    const auto leftovers = app_.remaining(true);
    if (leftovers.empty()) return;
    const std::string& word = leftovers.front();
    std::vector<std::string> valid;
    if (app_.get_subcommands().empty()) {
      for (const auto& [parser, command] : commands_) valid.push_back(command->name);
      std::ranges::sort(valid);
      fail_unknown("command", word, valid);
    }
    if (!word.starts_with('-'))
      fail("'{}' belongs to no flag; a value with a space in it needs quotes", printable(word));
    if (!app_.remaining().empty()) fail("{}: flags go after the command", printable(word));
    for (const CLI::Option* option : app_.get_subcommands().front()->get_options()) {
      for (const std::string& name : option->get_lnames()) valid.push_back("--" + name);
    }
    fail_unknown("flag", word.substr(0, word.find('=')), valid);
  }

  CLI::App app_{"Predicts what overlapping communication with computation gains on tensor-parallel hardware.",
                "fusesim"};
  Arguments arguments_;
  std::vector<std::string> settings_;
  std::map<const CLI::App*, const Command*> commands_;
};

}  // namespace

int run_command_line(const std::vector<Command>& commands, int count, char** words) {
  // With SIGXFSZ ignored, a write past the file-size limit fails like a write to a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const std::vector<std::string> given(words + std::min(count, 1), words + count);
    const int status = is_completing() ? print_completions(commands, given) : CommandLine(commands).run(given);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      fail("the answer could not be written to standard output");
    return status;
  } catch (const std::bad_alloc&) {
    std::fputs("fusesim: out of memory; use fewer ranks, smaller sizes or smaller files\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fusesim: %s\n", message_of(error).c_str());
    if (dynamic_cast<const CheckFailed*>(&error) != nullptr || dynamic_cast<const FaultySchedule*>(&error) != nullptr)
      return exit_check_failed;
  }
  return exit_bad_input;
}

}  // namespace fusesim::cli
