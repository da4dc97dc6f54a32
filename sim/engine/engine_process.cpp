#include "fusesim/sim/engine/engine_process.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>
#include <utility>

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/sim/engine/wire.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim::engine {
namespace {

std::string first_message(int file) {
  std::array<char, 400> text{};
  const ssize_t size = pread(file, text.data(), text.size(), 0);
  const auto lines = split({text.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))}, "\n");
  return lines.empty() ? "" : ": " + printable(lines.front());
}

}  // namespace

EngineProcess::EngineProcess(std::string program) : program_(std::move(program)) { start(); }

EngineProcess::~EngineProcess() { stop(); }

void EngineProcess::start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw EngineFailed(fmt::format("cannot start the engine: {}", std::generic_category().message(errno)));
  }
  socket_ = ends[0];
  owner_ = getpid();
  // The socket times out, so that an interruption is noticed while the engine works.
  const timeval moment{.tv_usec = 50'000};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) setsockopt(socket_, SOL_SOCKET, option, &moment, sizeof(moment));
  messages_ = memfd_create("fusesim-engine messages", MFD_CLOEXEC);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, messages_, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, messages_, STDERR_FILENO);
  // The engine must outlast the terminal's Ctrl-C, to finish the best result so far.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGINT);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const std::array<char*, 2> arguments{program_.data(), nullptr};
  const int failure = posix_spawn(&process_, program_.c_str(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (failure == 0) return;
  process_ = 0;
  stop();
  throw EngineFailed(fmt::format("cannot start the engine {}: {}; keep fusesim-engine beside fusesim", program_,
                                 std::generic_category().message(failure)));
}

int EngineProcess::stop() {
  int status = 0;
  // A fork of the owner must only let go of the engine.
  if (process_ > 0 && owner_ == getpid()) {
    // The engine holds nothing worth saving and may still be loading, so it is killed.
    shutdown(socket_, SHUT_RDWR);
    kill(process_, SIGTERM);
    while (waitpid(process_, &status, 0) < 0 && errno == EINTR) {
    }
  }
  for (int* descriptor : {&socket_, &messages_}) {
    if (*descriptor >= 0) close(std::exchange(*descriptor, -1));
  }
  process_ = 0;
  links_ = 0;
  return status;
}

bool EngineProcess::is_running() const {
  pollfd hung_up{socket_, POLLIN};
  return process_ > 0 && owner_ == getpid() && poll(&hung_up, 1, 0) == 0;
}

std::vector<Span> EngineProcess::run(const Plan& plan) {
  Reply reply = exchange(plan, /*renews=*/links_ > 0 && links_needed(plan) > links_);
  if (!reply.header.is_repeatable) reply = exchange(plan, /*renews=*/true);
  return std::move(reply.spans);
}

Reply EngineProcess::exchange(const Plan& plan, bool renews) {
  if (renews && !send(socket_, Plan{}, check_interruption)) stop();
  if (process_ == 0) start();
  Reply reply;
  if (!send(socket_, plan, check_interruption) || !receive(socket_, reply, check_interruption)) {
    const std::string message = first_message(messages_);
    const int status = stop();
    throw EngineFailed(fmt::format("the engine {} stopped with {} {}{}", program_,
                                   WIFSIGNALED(status) ? "signal" : "status",
                                   WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status), message));
  }
  links_ = reply.header.links;
  return reply;
}

}  // namespace fusesim::engine
