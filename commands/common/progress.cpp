#include "fusesim/commands/common/progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>
#include "fusesim/base/watch.hpp"

namespace fusesim::commands {

Progress::Progress(Seconds budget) : budget_(budget), is_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::say(const std::string& line) {
  has_open_line_ |= is_terminal_ && is_progress_shown();
  clear();
  fmt::print(stderr, "{}\n", line);
}

void Progress::count(size_t done, size_t all, std::string_view things, std::string_view at_hand) {
  if (is_progress_shown()) return;
  if (!done_at_start_) {
    done_at_start_ = done;
    start_ = Clock::now();
  }
  const Seconds elapsed = Clock::now() - start_;
  if (elapsed < next_ || done == *done_at_start_) return;
  next_ = elapsed + Seconds(is_terminal_ ? 0.2 : std::max(5.0, elapsed.count() / 10));
  const double at_this_rate =
      elapsed.count() / static_cast<double>(done - *done_at_start_) * static_cast<double>(all - done);
  const double left = std::min(at_this_rate, std::max((budget_ - elapsed).count(), 0.0));
  fmt::print(stderr, "{}{} of {} {}, {}{}{:.45}{}", is_terminal_ ? "\r" : "", done, all, things, time_left_text(left),
             at_hand.empty() ? "" : ": ", at_hand, is_terminal_ ? "\033[K" : "\n");
  has_open_line_ = is_terminal_;
}

void Progress::clear() {
  if (std::exchange(has_open_line_, false)) std::fputs("\r\033[K", stderr);
}

}  // namespace fusesim::commands
