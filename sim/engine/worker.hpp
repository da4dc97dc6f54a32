#pragma once

#include <sys/types.h>

#include <stdexcept>
#include <string>

#include "fusesim/base/programs.hpp"
#include "fusesim/sim/engine/plan.hpp"

namespace fusesim::engine {

/// The engine could not start, or died. This is not an `Error`, so that no search blames one trial for it and goes on.
class EngineFailed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Runs plans in a separate process, since SimGrid allows one platform and one clock per process, and aborts on errors.
/// The process restarts when a plan outgrows its platform or its clock would lose precision. Not thread-safe.
class Worker {
 public:
  /// Starts the process now, so that it loads while the caller prepares a plan.
  Worker();
  explicit Worker(std::string program);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// If the process dies, throws EngineFailed with its message. The next call starts another process.
  std::vector<Span> run(const Plan& plan);

 private:
  std::vector<Span> exchange(const Plan& plan);
  void start();
  /// Returns the status of waitpid.
  int stop();

  std::string program_;
  pid_t process_ = 0;
  int socket_ = -1;
  int messages_ = -1;
  size_t links_ = 0;  ///< The platform's links; zero until the first plan.
  double age_ = 0;
};

}  // namespace fusesim::engine
