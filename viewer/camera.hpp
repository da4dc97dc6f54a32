#pragma once

#include <algorithm>
#include <cmath>

#include "fusesim/base/range.hpp"

namespace fusesim::viewer {

/// The range of time that is in view. A place is a fraction of the timeline's width.
class Camera {
 public:
  /// The middle of the view stays within these bounds.
  void set_bounds(Range bounds) { bounds_ = bounds; }

  /// Shows a range with a margin on each side.
  void show(Range time) {
    constexpr double margin = 0.02;
    const auto length = static_cast<double>(time.size());
    length_ = std::max(length * (1 + 2 * margin), shortest_ns);
    start_ = static_cast<double>(time.begin) + (length - length_) / 2;
  }

  /// Zooms about `place`, whose time stays put.
  void zoom(double factor, double place) {
    const double anchor = time_at(place);
    length_ = std::clamp(length_ / factor, shortest_ns, std::max(2 * static_cast<double>(bounds_.size()), shortest_ns));
    start_ = anchor - place * length_;
    pan(0);
  }

  void pan(double widths) {
    start_ = std::clamp(start_ + (widths + 0.5) * length_, static_cast<double>(bounds_.begin),
                        static_cast<double>(bounds_.end)) -
             length_ / 2;
  }

  double time_at(double place) const { return start_ + place * length_; }
  double place_of(int64_t time_ns) const { return (static_cast<double>(time_ns) - start_) / length_; }
  double length_ns() const { return length_; }
  Range time() const { return {std::llround(std::floor(start_)), std::llround(std::ceil(start_ + length_))}; }

 private:
  static constexpr double shortest_ns = 50;

  Range bounds_;
  double start_ = 0;
  double length_ = shortest_ns;
};

}  // namespace fusesim::viewer
