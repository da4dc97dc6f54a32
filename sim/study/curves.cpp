#include "fusesim/sim/study/curves.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "fusesim/base/text.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/sim/study/values.hpp"

namespace fusesim {
namespace {

/// A schedule whose gain never reaches this is level with `serial`, and has no break-even point.
constexpr double least_lasting_speedup = 1.01;

/// A magnitude on an axis, in the unit of the label beside it.
std::string magnitude_text(const std::string& axis, const std::string& label, double size) {
  if (is_a_key(axis)) return is_a_factor(label) ? fmt::format("{:.3g}x", size) : short_knob_text(axis, size);
  if (axis == "bytes" || axis == "buffer-size") return format_bytes(size);
  const std::string number = size >= 10 && size < 1e9 ? fmt::format("{:.0f}", size) : fmt::format("{:.3g}", size);
  return is_a_shape(axis) ? number + " elements" : number;
}

/// The crossing from which a gain lasts to the end of the axis, or else up to which it lasts from the start.
std::optional<BreakEven> lasting_crossing(const Study& study, const StudyAxis& axis, const std::vector<double>& sizes,
                                          const Curve& curve, const std::string& schedule) {
  using Entry = std::pair<size_t, const SweepRow*>;
  std::vector<Entry> rows;
  for (const Point* point : curve.points) {
    const auto row = std::ranges::find(point->rows, schedule, &SweepRow::schedule);
    if (row != point->rows.end() && row->fault.empty()) rows.emplace_back(study.place_on(axis, point->number), &*row);
  }
  const auto pays = [](const Entry& entry) { return entry.second->speedup > 1; };
  if (rows.empty()) return std::nullopt;
  const bool starts_to_pay = pays(rows.back());
  const auto above =
      starts_to_pay ? std::find_if_not(rows.rbegin(), rows.rend(), pays).base() : std::ranges::find_if_not(rows, pays);
  if (above == rows.begin() || (!starts_to_pay && std::any_of(above, rows.end(), pays))) return std::nullopt;
  const std::span<const Entry> gains = starts_to_pay ? std::span(above, rows.end()) : std::span(rows.begin(), above);
  if (std::ranges::all_of(gains, [](const Entry& entry) { return entry.second->speedup < least_lasting_speedup; }))
    return std::nullopt;

  const auto [place_before, before] = *(above - 1);
  const auto [place, row] = *above;
  BreakEven found{curve.name, schedule, axis.name, axis.values[place_before].label, axis.values[place].label};
  found.starts_to_pay = starts_to_pay;
  const double share = (1 - before->speedup) / (row->speedup - before->speedup);
  const bool share_a_unit = !is_a_key(axis.name) || is_a_factor(found.below) == is_a_factor(found.above);
  if (sizes[place_before] > 0 && share_a_unit)
    found.about = sizes[place_before] * std::pow(sizes[place] / sizes[place_before], share);
  for (auto sure = rows.rbegin(); sure != rows.rend() && sure->second->speedup_low > 1; ++sure)
    found.sure_from = axis.values[sure->first].label;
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
  std::ranges::stable_partition(
      axes, [algorithms = algorithm_axis(study)](const StudyAxis* axis) { return axis != algorithms; });
  return axes;
}

const StudyAxis* algorithm_axis(const Study& study) {
  const std::vector<const StudyAxis*> axes = study.varied();
  const auto found = std::ranges::find(axes, "algorithm", &StudyAxis::name);
  return found == axes.end() ? nullptr : *found;
}

std::string label_of(const StudyAxis& axis, size_t place) {
  const std::string& label = axis.values[place].label;
  const bool is_bytes =
      axis.name == "bytes" && label.find_first_not_of("0123456789") == std::string::npos && label.size() < 19;
  return is_bytes ? format_bytes(std::stod(label)) : printable(label);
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
  const std::string near = about ? ", at about " + magnitude_text(axis, below, *about) : "";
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
      if (auto crossing = lasting_crossing(study, *axes.front(), *sizes, curve, kind.name))
        found.push_back(std::move(*crossing));
    }
  }
  return found;
}

}  // namespace fusesim
