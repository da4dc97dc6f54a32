#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace fusesim {

/// Lets the threads of a command run Python on the thread that called it. So they never take the GIL, and a user's
/// function meets Ctrl-C, debuggers and tracebacks as any other Python does.
class CallingThread {
 public:
  /// For another thread: waits until the calling thread has run `task`. It throws Interrupted if it is asked to stop,
  /// and the task may then still run, so a task must own what it touches.
  void run(std::function<void()> task);
  /// For another thread: says that the command is over.
  void finish();

  /// Runs tasks, Python's signal handlers and `tick` until `finish`. It needs the GIL, and passes on whatever any of
  /// them raises. It may then be called again.
  void serve(const std::function<void()>& tick);

 private:
  struct Request {
    std::function<void()> task;
    bool is_done = false;
  };

  /// Waits briefly for a request or the end, without the GIL.
  void wait_unlocked();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Request>> requests_;
  bool is_finished_ = false;
};

}  // namespace fusesim
