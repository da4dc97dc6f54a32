#pragma once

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

/// Runs plans, for any number of threads. Those in which flows contend go to SimGrid, in processes that outlive this
/// object and serve the next one.
class Worker {
 public:
  /// Starts a process now if none is idle, so that it loads while the caller prepares a plan.
  Worker();
  explicit Worker(std::string program);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// If the process dies, throws EngineFailed with its message. The next call starts another process.
  std::vector<Span> run(const Plan& plan);

 private:
  std::string program_;
};

}  // namespace fusesim::engine
