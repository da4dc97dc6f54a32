#pragma once

#include <memory>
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

class EngineProcess;

/// Runs plans. Those in which flows contend go to SimGrid, in a process that outlives this object, and which the next
/// worker takes over. Not thread-safe.
class Worker {
 public:
  /// Starts the process now if none is idle, so that it loads while the caller prepares a plan.
  Worker();
  explicit Worker(const std::string& program);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// If the process dies, throws EngineFailed with its message. The next call starts another process.
  std::vector<Span> run(const Plan& plan);

 private:
  std::unique_ptr<EngineProcess> process_;
};

}  // namespace fusesim::engine
