#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "fusesim/base/units.hpp"

namespace fusesim::commands {

/// Reports progress on standard error: on one updating line on a terminal, and as occasional lines in a log.
class Progress {
 public:
  /// Work that keeps to a budget is never said to need longer than that.
  explicit Progress(Seconds budget = Seconds(unlimited));
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  /// Prints a line that stays.
  void say(const std::string& line);
  /// Shows "3 of 40 points, about 12 s left" once a second has passed. The rate is measured from the first call on.
  void count(size_t done, size_t all, std::string_view things, std::string_view at_hand = "");

 private:
  using Clock = std::chrono::steady_clock;

  void clear();

  Seconds budget_;
  bool is_terminal_;
  bool has_open_line_ = false;
  std::optional<size_t> done_at_start_;
  Clock::time_point start_;
  Seconds next_{1};
};

}  // namespace fusesim::commands
