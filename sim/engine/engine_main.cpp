// fusesim-engine: runs the plans that arrive on its standard input, a socket, until that closes.

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "fusesim/sim/engine/bypass.hpp"
#include "fusesim/sim/engine/dispatcher.hpp"
#include "fusesim/sim/engine/simgrid_fabric.hpp"
#include "fusesim/sim/engine/wire.hpp"

namespace {

using namespace fusesim::engine;

constexpr int exit_to_renew = 3;

volatile sig_atomic_t server = 0;

/// Runs plans until the socket closes, or an empty plan asks for a new platform and clock.
[[noreturn]] void serve() {
  std::optional<SimGridFabric> fabric;
  Reply reply;
  for (Plan plan; receive(STDIN_FILENO, plan);) {
    if (plan.header.ranks == 0) std::_Exit(exit_to_renew);
    if (!fabric) {
      // A platform cannot grow, so leave room for the plans that follow.
      reply.header.links = 2 * links_needed(plan) + 100;
      fabric.emplace(reply.header.links);
    }
    Bypass bypass(&*fabric);
    reply.spans = dispatch(plan, plan.header.solves_every_flow ? static_cast<Fabric&>(*fabric) : bypass);
    reply.header.is_repeatable = fabric->is_repeatable();
    if (!send(STDIN_FILENO, reply)) break;
  }
  // Taking a platform apart takes as long as building it, and nobody waits for that.
  std::_Exit(0);
}

/// Runs `serve` in a fork, and returns its status. The fork is killed if the socket closes in the middle of a plan.
std::optional<int> serve_in_a_fork() {
  std::array<int, 2> lifeline{};
  if (pipe(lifeline.data()) != 0) return std::nullopt;
  server = fork();
  if (server < 0) return std::nullopt;
  if (server == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    serve();
  }
  close(lifeline[1]);
  std::array ends{pollfd{lifeline[0]}, pollfd{STDIN_FILENO, POLLRDHUP}};
  if (poll(ends.data(), ends.size(), -1) > 0 && ends[0].revents == 0) kill(server, SIGKILL);
  close(lifeline[0]);
  int status = 0;
  const bool has_ended = waitpid(server, &status, 0) > 0;
  server = 0;
  return has_ended ? std::optional(status) : std::nullopt;
}

}  // namespace

int main() {
  if (isatty(STDIN_FILENO) != 0) {
    std::fputs("fusesim-engine is started by fusesim; run that instead\n", stderr);
    return 2;
  }
  // An ignored SIGCHLD is inherited from the parent, and would make it impossible to wait for a child.
  std::signal(SIGCHLD, SIG_DFL);
  // Loading SimGrid takes as long as a hundred small simulations, so each platform lives in a fork of this process.
  std::signal(SIGTERM, [](int /*unused*/) { server > 0 ? void(kill(server, SIGKILL)) : _exit(0); });
  int status = 0;
  do {
    const std::optional<int> ended = serve_in_a_fork();
    if (!ended) return 1;
    status = *ended;
  } while (WIFEXITED(status) && WEXITSTATUS(status) == exit_to_renew);
  std::signal(SIGTERM, SIG_DFL);
  if (WIFSIGNALED(status)) std::raise(WTERMSIG(status));
  std::_Exit(WEXITSTATUS(status));
}
