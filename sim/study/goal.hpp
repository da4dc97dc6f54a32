#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace fusesim {

/// A target for one figure of the schedule that was asked for, or else of the fastest.
struct Goal {
  enum class Kind : uint8_t { speedup, hidden, time, exposed, tokens, mfu };

  Kind kind = Kind::speedup;
  /// A time is in microseconds, tokens are those of a second and a device, and a share is at most 1.
  double value = 1;

  /// Parses "pays", or a figure and its value, as in "exposed=5%".
  static Goal parse(const std::string& text);

  /// Whether the figure must stay at or below the value. Otherwise it must reach the value.
  bool is_a_limit() const { return kind == Kind::time || kind == Kind::exposed; }
  /// Whether the figure sets an overlapped schedule against `serial`.
  bool is_a_gain() const { return kind == Kind::speedup || kind == Kind::hidden; }
  bool is_met_by(double figure) const;

  /// What a schedule that meets the goal does, as in "keeps exposed communication within 5%".
  std::string text() const;
  /// A value of the figure, with its unit.
  std::string format(double figure) const;
};

/// What `--least` and `--goal` ask.
struct InverseQuestion {
  std::string knob;  ///< A key of the system, or a flag that takes a size or a count.
  Goal goal;
};

/// The answer to an inverse question.
struct Threshold {
  enum class Outcome : uint8_t { found, always, never };

  /// The values at which the two ends of the figure's 80% interval meet the goal. An end that lies beyond the values
  /// that were tried is missing.
  struct Interval {
    std::optional<double> low;
    std::optional<double> high;

    std::string text(const std::string& knob) const;
  };

  Outcome outcome = Outcome::found;
  /// The knob's value, in its base unit. If the goal is never met, it is the value that comes nearest.
  double value = 0;
  std::string schedule;
  double reached = 0;  ///< The goal's figure at that value.
  double least_tried = 0;
  double most_tried = 0;
  bool is_the_most = false;    ///< Less of the knob is better, so `value` is the most that meets the goal.
  bool is_lost_again = false;  ///< Some value past it misses the goal.
  std::string binding_key;     ///< If the goal is never met, the key that gains most at `value`; "" if none gains.
  /// The search ended at a value that does not fit the device: the next worse than `value`, or the next better than
  /// all that were tried if the goal is never met.
  bool ends_at_memory = false;
  std::optional<Interval> interval{};  ///< Only where the goal is met.

  bool is_met() const { return outcome != Outcome::never; }
  std::string sentence(const InverseQuestion& question) const;
};

/// A knob's value as a flag or `--set` takes it, such as "450GB/s" or "16".
std::string knob_text(const std::string& knob, double value);

/// The same, with three digits of a value that need not be whole.
std::string short_knob_text(const std::string& knob, double value);

}  // namespace fusesim
