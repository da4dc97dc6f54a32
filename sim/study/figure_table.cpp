#include "fusesim/sim/study/figure_table.hpp"

#include <fmt/core.h>

#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

std::string remark_on(const InverseQuestion& question, const Threshold& least, bool are_all_the_most) {
  if (!least.is_met()) {
    return fmt::format("nearest at {}{}{}", knob_text(question.knob, least.value),
                       least.binding_key.empty() ? "" : fmt::format(", where {} binds", least.binding_key),
                       least.ends_at_memory ? "; memory ends the search" : "");
  }
  std::vector<std::string> remarks;
  if (least.ends_at_memory) {
    remarks.push_back(fmt::format("the {} that fits the memory", least.is_the_most ? "most" : "least"));
  } else if (least.is_the_most && !are_all_the_most && least.outcome == Threshold::Outcome::found) {
    remarks.emplace_back("the most that will do");
  }
  if (least.outcome == Threshold::Outcome::always)
    remarks.push_back(fmt::format("the {} that was tried", least.is_the_most ? "most" : "least"));
  if (least.is_lost_again)
    remarks.push_back(fmt::format("lost again at some {} values", least.is_the_most ? "smaller" : "larger"));
  return join(remarks, "; ");
}

/// A model's step has one overlapped schedule, so its fusions say more than its name.
std::string schedule_text(const Op& op, const SweepRow& row) {
  std::vector<std::string> fusions;
  for (const auto& [place, option] : op.embeds_ops() ? row.knobs : Knobs{}) {
    if (std::ranges::count(fusions, option) == 0) fusions.push_back(option);
  }
  return fusions.empty() ? row.schedule : join(fusions);
}

}  // namespace

AlignedTable with_shares(AlignedTable table, const Study& study, std::span<const Point> points) {
  const auto add = [&](const char* heading, const auto& share_of) {
    auto& [rows, alignment] = table;
    const auto column = std::ssize(rows.front()) - 2;
    rows.front().insert(rows.front().begin() + column, heading);
    alignment.insert(alignment.end() - 2, '>');
    for (size_t index = 0; index < points.size(); ++index) {
      const SweepRow* best = points[index].fastest();
      rows[index + 1].insert(rows[index + 1].begin() + column,
                             best != nullptr ? fmt::format("{:.1f}%", 100 * share_of(points[index], *best)) : "-");
    }
  };
  if (has_shares(*study.op) && study.op->schedules.size() > 1)
    add("exposed", [](const Point& /*unused*/, const SweepRow& row) { return row.exposed_share(); });
  if (std::ranges::any_of(points, [](const Point& point) { return point.peak_time > 0; }))
    add("MFU", [](const Point& point, const SweepRow& row) { return point.mfu(row); });
  return table;
}

AlignedTable least_table(const Study& study, const InverseQuestion& question, std::span<const Point> points) {
  const std::vector<const StudyAxis*> axes = study.varied();
  std::vector<std::vector<std::string>> rows(1);
  for (const StudyAxis* axis : axes) rows[0].push_back(axis->name);
  rows[0].insert(rows[0].end(), {question.knob, "its 80% interval", "reached", "schedule", "time", "evidence", ""});
  const bool are_all_the_most = seeks_the_most(points);
  for (const Point& point : points) {
    std::vector<std::string>& cells = rows.emplace_back();
    for (const StudyAxis* axis : axes)
      cells.push_back(printable(axis->values[study.place_on(*axis, point.number)].label));
    const SweepRow* row = point.row_of_least();
    if (!point.least || row == nullptr) {
      cells.resize(rows[0].size() - 1, "-");
      cells.push_back(point.rows.front().fault);
      continue;
    }
    const Threshold& least = *point.least;
    cells.insert(cells.end(),
                 {least.is_met() ? knob_text(question.knob, least.value) : "out of reach",
                  least.interval ? least.interval->text(question.knob) : "-", question.goal.format(least.reached),
                  schedule_text(*study.op, *row), format_time(Microseconds(row->time)), name_of(row->evidence),
                  remark_on(question, least, are_all_the_most)});
  }
  return {rows, std::string(axes.size(), '>') + ">>><><<"};
}

bool seeks_the_most(std::span<const Point> points) {
  const auto is_the_most = [](const Point& point) { return point.least && point.least->is_the_most; };
  const auto is_the_least = [](const Point& point) {
    return point.least && point.least->is_met() && !point.least->is_the_most;
  };
  return std::ranges::any_of(points, is_the_most) && std::ranges::none_of(points, is_the_least);
}

std::string least_heading(const InverseQuestion& question, std::span<const Point> points) {
  return fmt::format("The {} {} at which {} {}", seeks_the_most(points) ? "most" : "least", question.knob,
                     question.goal.is_a_gain() ? "overlap" : "it", question.goal.text());
}

}  // namespace fusesim
