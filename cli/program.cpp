#include "fusesim/cli/program.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <system_error>

#include "fusesim/base/error.hpp"
#include "fusesim/base/launcher.hpp"
#include "fusesim/base/programs.hpp"
#include "fusesim/cli/completion.hpp"
#include "fusesim/cli/terminal_watch.hpp"
#include "fusesim/commands/all_commands.hpp"

namespace {

/// Without OpenGL fusesim-view cannot even start, so a wheel also has the same viewer without its window.
const char* viewer_program() {
  constexpr const char* without_window = "fusesim-screenshot";
  const bool has_both = access(fusesim::sibling_program(without_window).c_str(), X_OK) == 0;
  return has_both && dlopen("libGL.so.1", RTLD_LAZY) == nullptr ? without_window : "fusesim-view";
}

/// The program that runs `command`, and a note on what its build needs; none if this program runs the command.
std::optional<std::pair<const char*, const char*>> program_for(std::string_view command) {
  if (command == "run" || command == "bench") return {{"fusesim-bench", ""}};
  if (command == "view") return {{viewer_program(), ". It is built only where Dear ImGui 1.86 and GLFW are installed"}};
  try {
    if (command == "sweep" && fusesim::launched_as())
      return {{"fusesim-mpi", ". It is built only from source, where MPI is installed; --part does without"}};
  } catch (const fusesim::Error&) {
    // The variables are malformed, so no MPI launcher has set them.
    return std::nullopt;
  }
  return std::nullopt;
}

}  // namespace

int fusesim::run_fusesim(int count, char** words) {
  // OpenBLAS starts a thread a core as it loads, and each waits forever if it gets no memory. Ranks use one each.
  setenv("OPENBLAS_NUM_THREADS", "1", 1);  // NOLINT(concurrency-mt-unsafe): there is no other thread yet.
  using namespace fusesim::cli;
  if (const auto other = program_for(count > (is_completing() ? 2 : 1) ? words[1] : "")) {
    // The program replaces this process, so that the ranks stay mpirun's children.
    const std::string program = fusesim::sibling_program(other->first);
    execv(program.c_str(), words);
    std::fprintf(stderr, "fusesim: cannot start %s: %s; keep it beside fusesim%s\n", program.c_str(),
                 std::generic_category().message(errno).c_str(), other->second);
    return exit_bad_input;
  }
  std::vector<fusesim::commands::Command> all = fusesim::commands::all_commands();
  std::ranges::transform(all, all.begin(), watched);
  all.push_back(completion_command());
  const int status = run_command_line(all, count, words);
  end_if_interrupted();
  return status;
}
