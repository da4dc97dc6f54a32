#include "fusesim/cli/command_line.hpp"
#include "fusesim/cli/terminal_watch.hpp"
#include "fusesim/viewer/gui/view_command.hpp"

int main(int count, char** words) {
  using namespace fusesim;
  commands::Command view = commands::view_command();
  // A window stays open for as long as its user likes, so only a screenshot has progress.
  view.run = [plain = view.run, shown = cli::watched(view).run](const commands::Arguments& arguments) {
    return (arguments.has("screenshot") ? shown : plain)(arguments);
  };
  const int status = cli::run_command_line({view}, count, words);
  cli::end_if_interrupted();
  return status;
}
