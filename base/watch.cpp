#include "fusesim/base/watch.hpp"

#include <fmt/core.h>

#include <cmath>

#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim {
namespace {

constexpr Seconds noticeable_time{1.5};

thread_local Watch* current_watch = nullptr;

/// Gives a variable a value until the end of the scope.
template <typename Value>
class Lent {
 public:
  Lent(Value& variable, Value value) : variable_(variable), before_(std::exchange(variable, std::move(value))) {}
  Lent(const Lent&) = delete;
  Lent& operator=(const Lent&) = delete;
  ~Lent() { variable_ = std::move(before_); }

 private:
  Value& variable_;
  Value before_;
};

class Searching {
 public:
  explicit Searching(std::atomic<int>& searches) : searches_(searches) { ++searches_; }
  Searching(const Searching&) = delete;
  Searching& operator=(const Searching&) = delete;
  ~Searching() { --searches_; }

 private:
  std::atomic<int>& searches_;
};

}  // namespace

void Watch::run(const std::function<void()>& work) {
  const Lent watch(current_watch, this);
  const Lent token(interruption, ends_search_.get_token());
  work();
}

std::string Watch::progress() {
  const auto now = std::chrono::steady_clock::now();
  if (!is_shown_ || now - start_ < noticeable_time) return "";
  const std::scoped_lock lock(mutex_);
  double share = 0;
  std::string text;
  for (size_t depth = counts_.size(); depth-- > 0;) {
    const WorkCount& count = *counts_[depth];
    const size_t done = std::min<size_t>(count.done_, count.all_);
    share = (static_cast<double>(done - count.done_at_start_) + share * static_cast<double>(count.part_.load())) /
            static_cast<double>(std::max<size_t>(count.all_ - count.done_at_start_, 1));
    if (count.things_ != nullptr) text = fmt::format("{} of {} {}", done, count.all_, count.things_);
  }
  if (text.empty()) text = "working";
  // The estimate is made when the work moves on, and counts down from there.
  if (share != estimated_share_ && share > 0)
    estimated_end_ = now + std::chrono::duration_cast<std::chrono::steady_clock::duration>(
                               (now - counts_.front()->start_) * ((1 - share) / share));
  estimated_share_ = share;
  if (share <= 0 || now >= estimated_end_)
    return fmt::format("{}, {:.0f} s so far", text, Seconds(now - start_).count());
  return text + ", " + time_left_text(Seconds(estimated_end_ - now).count());
}

bool Watch::cut_short() { return searches_ > 0 && ends_search_.request_stop(); }

void Watch::stop() {
  ends_all_.request_stop();
  ends_search_.request_stop();
}

WorkCount::WorkCount(size_t all, const char* things, size_t done)
    : watch_(current_watch), all_(all), things_(things), done_at_start_(done), done_(done) {
  if (watch_ == nullptr) return;
  const std::scoped_lock lock(watch_->mutex_);
  watch_->counts_.push_back(this);
}

WorkCount::~WorkCount() {
  if (watch_ == nullptr) return;
  const std::scoped_lock lock(watch_->mutex_);
  watch_->counts_.pop_back();
}

bool finishes(const std::function<void()>& search) {
  Watch* watch = current_watch;
  if (watch == nullptr) {
    search();
    return true;
  }
  bool has_finished = false;
  try {
    const Searching searching(watch->searches_);
    search();
    has_finished = true;
  } catch (const Interrupted&) {
    if (!was_cut_short() || watch->ends_all_.stop_requested()) throw;
  }
  if (was_cut_short()) interruption = watch->ends_all_.get_token();
  return has_finished;
}

bool was_cut_short() { return current_watch != nullptr && current_watch->ends_search_.stop_requested(); }

bool is_progress_shown() { return current_watch != nullptr && current_watch->is_shown_; }

Unwatched::Unwatched() : watch_(std::exchange(current_watch, nullptr)) {}

Unwatched::~Unwatched() { current_watch = watch_; }

std::string time_left_text(double seconds) {
  return seconds < 120 ? fmt::format("about {:.0f} s left", std::ceil(seconds))
                       : fmt::format("about {:.0f} min left", seconds / 60);
}

}  // namespace fusesim
