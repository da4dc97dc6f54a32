#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

// How a front end follows a long command from another thread: its progress, and an early end that keeps its best.

namespace fusesim {

class WorkCount;

/// The front end's side. Its functions may be called from any thread.
class Watch {
 public:
  /// `is_shown` says whether anyone will see the progress.
  explicit Watch(bool is_shown) : is_shown_(is_shown) {}

  /// Runs `work` on this thread, under this watch.
  void run(const std::function<void()>& work);

  /// Such as "3 of 40 points, about 12 s left". It is empty until the work has taken a noticeable time.
  std::string progress();

  /// Asks the search that is running to end with its best so far. Returns false, and does nothing, if there is none or
  /// it was asked before.
  bool cut_short();
  /// Makes the work throw Interrupted.
  void stop();

 private:
  friend class WorkCount;
  friend bool finishes(const std::function<void()>& search);
  friend bool was_cut_short();
  friend bool is_progress_shown();

  bool is_shown_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::stop_source ends_search_;
  std::stop_source ends_all_;
  std::atomic<int> searches_ = 0;
  std::mutex mutex_;
  double estimated_share_ = 0;
  std::chrono::steady_clock::time_point estimated_end_;
  std::vector<const WorkCount*> counts_;  ///< Each is a part of the one before it.
};

/// Counts the work of this thread for its watch, if it has one. A count that is made within another is one item of
/// that.
class WorkCount {
 public:
  /// Without a name for the `things`, only the share that is done is shown. `done` were there at the start.
  explicit WorkCount(size_t all, const char* things = nullptr, size_t done = 0);
  WorkCount(const WorkCount&) = delete;
  WorkCount& operator=(const WorkCount&) = delete;
  ~WorkCount();

  /// Any thread may call this.
  void add() { ++done_; }
  /// Counts the last part as done, and begins one of so many items.
  void begin_part(size_t items) { done_ += part_.exchange(items) * (std::exchange(has_parts_, true) ? 1 : 0); }

 private:
  friend class Watch;

  Watch* watch_;
  size_t all_;
  const char* things_;
  size_t done_at_start_;
  std::atomic<size_t> done_;
  std::atomic<size_t> part_ = 1;
  bool has_parts_ = false;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Runs a search whose best result so far is worth having. Returns false if the user cut it short. The caller then
/// describes that result, or throws Interrupted if it has none.
bool finishes(const std::function<void()>& search);
bool was_cut_short();

bool is_progress_shown();

/// While this lives, the thread's work is hidden from its watch, but for being stopped.
class Unwatched {
 public:
  Unwatched();
  Unwatched(const Unwatched&) = delete;
  Unwatched& operator=(const Unwatched&) = delete;
  ~Unwatched();

 private:
  Watch* watch_;
};

/// Such as "about 12 s left".
std::string time_left_text(double seconds);

}  // namespace fusesim
