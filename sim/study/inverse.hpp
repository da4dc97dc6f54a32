#pragma once

#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {

/// The target for the overlapped schedule that was asked for, or else for the fastest.
struct Goal {
  enum class Kind : uint8_t { speedup, hidden };

  Kind kind = Kind::speedup;
  double value = 1;

  /// Parses "pays", "speedup=1.2" or "hidden=90%".
  static Goal parse(const std::string& text);
  std::string text() const;
};

struct Threshold {
  enum class Outcome : uint8_t { found, always, never };

  Outcome outcome = Outcome::found;
  std::string knob;
  /// The knob's value, as a count or a rate per second. If the goal is never met, it is the value that comes nearest.
  double value = 0;
  Flags flags;  ///< The query's flags at that value.
  std::string schedule;
  double reached = 0;
  double least_tried = 0;
  double most_tried = 0;
  bool is_lost_again = false;  ///< Some larger value misses the goal.

  std::string sentence(const Goal& goal) const;
};

/// The least value of a size, or of one of the system's rates, at which the goal is met. The search doubles the value
/// from far below, then bisects the step before the first value that meets the goal.
Threshold find_least(const std::string& op, Flags flags, const std::string& knob, const Goal& goal, Catalog& catalog,
                     engine::Worker& worker);

}  // namespace fusesim
