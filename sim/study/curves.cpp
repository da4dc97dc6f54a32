#include "fusesim/sim/study/curves.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "fusesim/base/text.hpp"
#include "fusesim/sim/study/values.hpp"

namespace fusesim {
namespace {

std::optional<BreakEven> last_crossing(const Study& study, const StudyAxis& axis, const std::vector<double>& sizes,
                                       const Curve& curve, const std::string& schedule) {
  std::optional<BreakEven> found;
  const SweepRow* before = nullptr;
  size_t place_before = 0;
  std::string sure_from;
  for (const Point* point : curve.points) {
    const auto row = std::ranges::find(point->rows, schedule, &SweepRow::schedule);
    if (row == point->rows.end() || !row->fault.empty()) continue;
    const size_t place = study.place_on(axis, point->number);
    if (before != nullptr && (before->speedup > 1) != (row->speedup > 1)) {
      found = {curve.name, schedule, axis.name, axis.values[place_before].label, axis.values[place].label};
      found->starts_to_pay = row->speedup > 1;
      const double share = (1 - before->speedup) / (row->speedup - before->speedup);
      if (sizes[place_before] > 0)
        found->about = sizes[place_before] * std::pow(sizes[place] / sizes[place_before], share);
    }
    if (row->speedup_low <= 1 || sure_from.empty()) sure_from = row->speedup_low > 1 ? axis.values[place].label : "";
    before = &*row;
    place_before = place;
  }
  if (found) found->sure_from = sure_from;
  return found;
}

}  // namespace

std::optional<std::vector<double>> magnitudes_of(const StudyAxis& axis) {
  std::vector<double> sizes;
  for (const StudyAxis::Value& value : axis.values) {
    const std::optional<double> size = magnitude_of(axis.name, value.label);
    if (!size || (!sizes.empty() && *size <= sizes.back())) return std::nullopt;
    sizes.push_back(*size);
  }
  return sizes;
}

std::vector<const StudyAxis*> axes_by_interest(const Study& study) {
  std::vector<const StudyAxis*> axes = study.varied();
  std::ranges::reverse(axes);
  std::ranges::stable_sort(axes, std::greater<>(), [](const StudyAxis* axis) { return axis->values.size(); });
  const auto main = std::ranges::find_if(axes, [](const StudyAxis* axis) { return magnitudes_of(*axis).has_value(); });
  if (main != axes.end()) std::rotate(axes.begin(), main, main + 1);
  return axes;
}

std::string name_of(const Study& study, size_t point, const std::vector<const StudyAxis*>& without) {
  std::vector<std::string> words;
  for (const StudyAxis* axis : study.varied()) {
    if (std::ranges::count(without, axis) > 0) continue;
    const std::string label = printable(axis->values[study.place_on(*axis, point)].label);
    words.push_back(axis->name == "variant" || axis->name == "system" ? label
                                                                      : fmt::format("{} {}", axis->name, label));
  }
  return join(words);
}

std::vector<Curve> curves_of(const Study& study, std::span<const Point> points) {
  const std::vector<const StudyAxis*> axes = axes_by_interest(study);
  if (axes.empty()) return {};
  const StudyAxis& main = *axes.front();
  std::map<size_t, Curve> by_first_point;
  for (const Point& point : points) {
    Curve& curve = by_first_point[point.number - study.place_on(main, point.number) * study.stride_of(main)];
    if (curve.points.empty()) curve.name = name_of(study, point.number, {&main});
    curve.points.push_back(&point);
  }
  std::vector<Curve> curves;
  curves.reserve(by_first_point.size());
  for (auto& [first, curve] : by_first_point) curves.push_back(std::move(curve));
  return curves;
}

std::vector<Frontier> frontiers_of(const Study& study, std::span<const Point> points) {
  std::vector<Frontier> frontiers;
  for (const ScheduleKind& kind :
       study.op->step_of ? std::span(study.op->schedules) : std::span<const ScheduleKind>{}) {
    Frontier frontier{kind.name};
    for (const Point& point : points) {
      const auto row = std::ranges::find(point.rows, kind.name, &SweepRow::schedule);
      if (row == point.rows.end() || row->device_rate == 0) continue;
      frontier.points.push_back({name_of(study, point.number, {}), 1e6 / row->time, row->device_rate,
                                 Microseconds(row->first_token), row->knobs.empty() ? "" : row->knobs.front().second,
                                 flags_of(study, point)});
    }
    keep_the_frontier(frontier);
    if (!frontier.points.empty()) frontiers.push_back(std::move(frontier));
  }
  return frontiers;
}

std::string BreakEven::text() const {
  const std::string place = fmt::format("between {} {} and {}", axis, printable(below), printable(above));
  const std::string near = !about                         ? ""
                           : *about >= 10 && *about < 1e9 ? fmt::format(", at about {:.0f}", *about)
                                                          : fmt::format(", at about {:.3g}", *about);
  const std::string lead = fmt::format("{}{}{}", curve, curve.empty() ? "" : ": ", schedule);
  if (!starts_to_pay) return fmt::format("{} stops paying {}{}", lead, place, near);
  return fmt::format("{} starts to pay {}{}; {}", lead, place, near,
                     sure_from.empty() ? "never surely" : "surely from " + printable(sure_from));
}

std::vector<BreakEven> find_break_evens(const Study& study, std::span<const Point> points) {
  const std::vector<const StudyAxis*> axes = axes_by_interest(study);
  const auto sizes = axes.empty() ? std::nullopt : magnitudes_of(*axes.front());
  std::vector<BreakEven> found;
  for (const Curve& curve : sizes ? curves_of(study, points) : std::vector<Curve>{}) {
    for (const ScheduleKind& kind : study.op->schedules) {
      if (auto crossing = last_crossing(study, *axes.front(), *sizes, curve, kind.name))
        found.push_back(std::move(*crossing));
    }
  }
  return found;
}

}  // namespace fusesim
