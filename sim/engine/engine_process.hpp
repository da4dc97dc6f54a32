#pragma once

#include <sys/types.h>

#include <string>

#include "fusesim/sim/engine/wire.hpp"

namespace fusesim::engine {

/// A running fusesim-engine. It is a process of its own, since SimGrid allows a process one platform and one clock, and
/// aborts on errors. It restarts when a plan outgrows its platform or its clock has run too far.
class EngineProcess {
 public:
  explicit EngineProcess(std::string program);
  EngineProcess(const EngineProcess&) = delete;
  EngineProcess& operator=(const EngineProcess&) = delete;
  ~EngineProcess();

  const std::string& program() const { return program_; }
  /// Whether the engine is alive, and is this process's own rather than one that a fork has inherited.
  bool is_running() const;
  /// The platform's links, which is zero until the first plan.
  size_t links() const { return links_; }

  /// If the process dies, throws EngineFailed with its message. After any exception it is of no further use.
  std::vector<Span> run(const Plan& plan);

 private:
  Reply exchange(const Plan& plan, bool renews);
  void start();
  /// Returns the status of waitpid.
  int stop();

  std::string program_;
  pid_t owner_ = 0;
  pid_t process_ = 0;
  int socket_ = -1;
  int messages_ = -1;
  size_t links_ = 0;
};

}  // namespace fusesim::engine
