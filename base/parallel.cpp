#include "fusesim/base/parallel.hpp"

#include <condition_variable>
#include <optional>
#include <thread>

#include "fusesim/base/cores.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/watch.hpp"

namespace fusesim {
namespace {

/// Quicker work is done before another thread would have its memory and its engine ready.
constexpr std::chrono::milliseconds time_alone{10};

thread_local bool has_one_core = false;

class SharedLoop {
 public:
  SharedLoop(size_t count, const std::function<void(size_t)>& job, WorkCount* progress)
      : count_(count), job_(job), progress_(progress) {}

  void run(size_t threads) {
    {
      std::jthread helper;
      if (threads > 1) helper = std::jthread([&](const std::stop_token& end) { help(end, threads - 1); });
      const Unwatched unwatched;
      const bool had_one_core = std::exchange(has_one_core, has_one_core || threads > 1);
      work();
      has_one_core = had_one_core;
    }
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void help(const std::stop_token& end, size_t threads) {
    std::mutex unshared;
    std::unique_lock lock(unshared);
    std::condition_variable_any().wait_for(lock, end, time_alone, [] { return false; });
    const auto join_in = [this] {
      interruption = callers_interruption_;
      keep_to_one_core();
      work();
    };
    std::vector<std::jthread> others;
    while (others.size() + 1 < threads && !end.stop_requested()) others.emplace_back(join_in);
    join_in();
  }

  void work() noexcept {
    for (size_t index = 0; (index = next_++) < count_;) {
      try {
        check_interruption();
        job_(index);
        if (progress_ != nullptr) progress_->add();
      } catch (...) {
        next_ = count_;
        const std::scoped_lock lock(mutex_);
        if (!failure_ || index < failed_) std::tie(failure_, failed_) = std::pair(std::current_exception(), index);
      }
    }
  }

  size_t count_;
  const std::function<void(size_t)>& job_;
  WorkCount* progress_;
  std::stop_token callers_interruption_ = interruption;
  std::atomic<size_t> next_ = 0;
  std::mutex mutex_;
  std::exception_ptr failure_;
  size_t failed_ = 0;
};

}  // namespace

void for_each_on_cores(size_t count, const char* things, const std::function<void(size_t)>& job) {
  std::optional<WorkCount> progress;
  if (things != nullptr) progress.emplace(count, things);
  SharedLoop(count, job, progress ? &*progress : nullptr).run(count > 1 ? std::min(count, jobs_at_once()) : 1);
}

void keep_to_one_core() { has_one_core = true; }

size_t jobs_at_once() { return has_one_core ? 1 : usable_cores(); }

}  // namespace fusesim
