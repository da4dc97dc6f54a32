#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "fusesim/base/units.hpp"

namespace fusesim::commands {

/// Reports progress on standard error: on one updating line on a terminal, and as occasional lines in a log.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  /// Prints a line that stays.
  void say(const std::string& line);
  /// Shows "3 of 40 points, about 12 s left" once a second has passed. The rate is measured from the first call on.
  void count(size_t done, size_t all, std::string_view things);

 private:
  using Clock = std::chrono::steady_clock;

  void clear();

  bool is_terminal_;
  bool has_open_line_ = false;
  std::optional<size_t> done_at_start_;
  Clock::time_point start_;
  Seconds next_{1};
};

}  // namespace fusesim::commands
