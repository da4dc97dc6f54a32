#pragma once

#include <sys/types.h>

#include <stdexcept>
#include <string>

#include "fusesim/base/programs.hpp"
#include "fusesim/sim/engine/plan.hpp"

namespace fusesim::engine {

/// The engine could not start, or died. No Error, so that no search takes it for the fault of one trial and goes on.
class EngineFailed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Runs plans in a process of its own, since SimGrid allows a process one platform and one clock, and aborts on errors.
/// It renews itself when a plan outgrows it or its clock would cost precision. Not for several threads at once.
class Worker {
 public:
  /// Starts the process now, so that it loads while the caller prepares a plan.
  Worker();
  explicit Worker(std::string program);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// Throws EngineFailed with what the process last said if it dies. The next call starts another.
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
  size_t links_ = 0;  ///< Zero until the first plan.
  double age_ = 0;
};

}  // namespace fusesim::engine
