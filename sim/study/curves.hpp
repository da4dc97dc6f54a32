#pragma once

#include <span>

#include "fusesim/sim/study/frontier.hpp"
#include "fusesim/sim/study/point.hpp"

namespace fusesim {

/// The points that differ only on the study's main axis, in its order.
struct Curve {
  std::string name;  ///< The curve's values on the other axes.
  std::vector<const Point*> points;
};

/// The axes that vary: first the main one, which is the longest of those with numbers, then the others by length.
/// The collective's algorithm comes last, since its values contend with each other.
std::vector<const StudyAxis*> axes_by_interest(const Study& study);

/// The axis of `--algorithm`, or null if that does not vary.
const StudyAxis* algorithm_axis(const Study& study);

/// A value of an axis, for people.
std::string label_of(const StudyAxis& axis, size_t place);

/// The numeric sizes of an axis's values, if every value has one and they increase.
std::optional<std::vector<double>> magnitudes_of(const StudyAxis& axis);

std::vector<Curve> curves_of(const Study& study, std::span<const Point> points);

/// A point's values on the axes that vary, except the axes in `without`.
std::string name_of(const Study& study, size_t point, const std::vector<const StudyAxis*>& without);

/// The frontier of each schedule, if the study is of a deployment.
std::vector<Frontier> frontiers_of(const Study& study, std::span<const Point> points);

/// Where a schedule's speed-up passes 1 between two neighbours on the main axis.
struct BreakEven {
  std::string curve;
  std::string schedule;
  std::string axis;
  std::string below;
  std::string above;
  std::optional<double> about;  ///< The interpolated break-even value.
  bool starts_to_pay = true;
  std::string sure_from;  ///< The value from which the whole 80% interval stays above 1; "" if there is none.

  std::string text() const;
};

/// The break-even point of each schedule on each curve, if it gains on all of one side of that.
std::vector<BreakEven> find_break_evens(const Study& study, std::span<const Point> points);

}  // namespace fusesim
