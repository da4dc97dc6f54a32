#include "fusesim/cli/completion.hpp"

#include <cstdlib>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/sharding/chain.hpp"
#include "fusesim/models/system/figures.hpp"

namespace fusesim::cli {
namespace {

using namespace commands;

using Words = std::vector<std::string>;

// The scripts only ask the program, so they stay right from release to release.
constexpr const char* bash_script = R"(_fusesim() {
  mapfile -t COMPREPLY < <(FUSESIM_COMPLETE=1 "${COMP_WORDS[0]}" "${COMP_WORDS[@]:1:COMP_CWORD}" 2> /dev/null)
  if [[ ${COMPREPLY[0]-} == *= ]]; then compopt -o nospace; fi
}
complete -o default -F _fusesim fusesim
)";

constexpr const char* zsh_script = R"zsh(_fusesim() {
  local -a found=(${(f)"$(FUSESIM_COMPLETE=1 "${(@)words[1,CURRENT]}" 2> /dev/null)"})
  if (( ! $#found )); then _files; elif [[ $found[1] == *= ]]; then compadd -S '' -a found; else compadd -a found; fi
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _fusesim fusesim
)zsh";

constexpr const char* fish_script =
    R"fish(complete -c fusesim -a '(FUSESIM_COMPLETE=1 fusesim (commandline -opc)[2..] (commandline -ct)"" 2> /dev/null)'
)fish";

template <typename Named>
Words names_of(const std::vector<Named>& all) {
  Words names(all.size());
  std::ranges::transform(all, names.begin(), &Named::name);
  return names;
}

std::vector<FlagInfo> flags_on_offer(const Command& command, const Op* op) {
  std::vector<FlagInfo> flags = command.options;
  const Words taken = op != nullptr ? flags_of(*op) : names_of(query_flags());
  for (const FlagInfo& flag : query_flags_of(command)) {
    if (std::ranges::count(taken, flag.name) > 0) flags.push_back(flag);
  }
  flags.insert(flags.end(), {{"json"}, {"help"}});
  return flags;
}

Words values_of(const FlagInfo& flag, const Op* op) {
  if (flag.name == "system" || flag.name == "base" || flag.name == "from") return Catalog::names();
  if (flag.name == "schedule" && op != nullptr) return names_of(op->schedules);
  if (!flag.suggestions.empty()) return flag.suggestions;
  Words values;
  if (flag.name == "set") {
    for (const Figure& figure : all_figures()) values.push_back(figure.key + "=");
  } else if (flag.value == "DTYPE") {
    for (const DType dtype : all_dtypes) values.push_back(name_of(dtype));
  } else if (flag.value == lower_case(flag.value)) {
    // Choices are written out, as in graph|eager.
    values = split(flag.value, "|[]");
  }
  return values;
}

Words candidates(const std::vector<Command>& commands, const Words& words) {
  if (words.size() < 2) return names_of(commands);
  const auto command = std::ranges::find(commands, words.front(), &Command::name);
  if (command == commands.end()) return {};
  const auto named = std::ranges::find_first_of(all_ops(), words, {}, &Op::name);
  const Op* op = named == all_ops().end() ? nullptr : &*named;
  const std::vector<FlagInfo> flags = flags_on_offer(*command, op);
  Words found;
  for (const FlagInfo& flag : flags) {
    if (!flag.value.empty() && words[words.size() - 2] == "--" + flag.name) return values_of(flag, op);
    found.push_back("--" + flag.name);
  }
  if (words.back().starts_with('-')) return found;
  if (words.size() > 2) return {};
  if (command->name == "shard") return sharding::sharded_op_names();
  if (command->name == "systems") return Catalog::names();
  if (command->name == "completion") return {"bash", "zsh", "fish"};
  const bool takes_op = command->query_flags == Command::QueryFlags::all || command->name == "ops";
  return takes_op && (command->name != "view" || !words.back().empty()) ? names_of(all_ops()) : Words{};
}

}  // namespace

bool is_completing() { return std::getenv("FUSESIM_COMPLETE") != nullptr; }

int print_completions(const std::vector<Command>& commands, const std::vector<std::string>& words) {
  for (const std::string& word : candidates(commands, words)) {
    if (word.starts_with(words.empty() ? "" : words.back()) && word == shell_word(word)) fmt::print("{}\n", word);
  }
  return exit_done;
}

Command completion_command() {
  const auto run = [](const Arguments& arguments) {
    if (arguments.has("json")) fail("--json: this prints a script for a shell");
    const size_t shell = index_of_name("shell", arguments.subject(), Words{"bash", "zsh", "fish"});
    return Answer{.print_text = [shell] {
      fmt::print("{}", std::array{bash_script, zsh_script, fish_script}.at(shell));
    }};
  };
  return {.name = "completion",
          .summary = "Prints a script that completes commands, ops, flags and values",
          .run = run,
          .examples = {"source <(fusesim completion bash)", "fusesim completion fish | source"},
          .operands = Command::Operands::one,
          .operand = {"SHELL", "", "bash, zsh or fish"}};
}

}  // namespace fusesim::cli
