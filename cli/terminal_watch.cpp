#include "fusesim/cli/terminal_watch.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <thread>

#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/watch.hpp"

namespace fusesim::cli {
namespace {

std::atomic<int> interrupts = 0;

/// Shows the watch's progress and passes Ctrl-C on to it, until `end`.
void attend(const std::stop_token& end, Watch& watch) {
  std::string shown;
  const auto show = [&](std::string line) {
    if (line != shown) fmt::print(stderr, "\r{}\033[K\r", shown = std::move(line));
  };
  std::mutex unshared;
  std::unique_lock lock(unshared);
  std::condition_variable_any timer;
  for (int seen = 0; !end.stop_requested();) {
    timer.wait_for(lock, end, std::chrono::milliseconds(100), [] { return false; });
    for (; seen < interrupts; ++seen) {
      if (watch.cut_short()) continue;
      show("");
      end_if_interrupted();
    }
    show(end.stop_requested() ? "" : watch.progress());
  }
  show("");
}

commands::Answer run_watched(const std::function<commands::Answer(const commands::Arguments&)>& run,
                             const commands::Arguments& arguments) {
  // A shell has its background jobs ignore Ctrl-C.
  const auto before = std::signal(SIGINT, [](int /*unused*/) { ++interrupts; });
  if (before == SIG_IGN) std::signal(SIGINT, SIG_IGN);
  Watch watch(isatty(STDERR_FILENO) != 0);
  commands::Answer answer;
  try {
    const std::jthread attendant(attend, std::ref(watch));
    watch.run([&] { answer = run(arguments); });
  } catch (const Interrupted&) {
    end_if_interrupted();
    throw;
  }
  std::signal(SIGINT, before);
  return answer;
}

}  // namespace

commands::Command watched(commands::Command command) {
  if (command.run) command.run = std::bind_front(run_watched, command.run);
  return command;
}

void end_if_interrupted() {
  if (interrupts == 0) return;
  std::signal(SIGINT, SIG_DFL);
  std::raise(SIGINT);
}

}  // namespace fusesim::cli
