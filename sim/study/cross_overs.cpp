#include "fusesim/sim/study/cross_overs.hpp"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

/// Times that differ by less than this share are a tie.
constexpr double tie_share = 0.005;

/// Those that have a time at one place of the main axis.
using Contenders = std::vector<std::pair<std::string, const SweepRow*>>;

/// The standings of one curve, which grow place by place.
class Contest {
 public:
  Contest(std::string curve, std::string among, bool has_order)
      : curve_(std::move(curve)), among_(std::move(among)), has_order_(has_order) {}

  void add(size_t place, const Contenders& contenders) {
    if (contenders.size() < 2) return;
    Contenders ranked = contenders;
    std::ranges::stable_sort(ranked, {}, [](const auto& each) { return each.second->time; });
    for (const auto& [name, row] : contenders) {
      const auto& [rival_name, rival] = ranked[ranked.front().second == row ? 1 : 0];
      Margin margin = margin_of(*row, *rival, among_ == "schedule");
      margin.rival = rival_name;
      extend(standing_of(name).stretches, place, margin);
    }
  }

  void move_to(std::vector<Standing>& all) { std::ranges::move(standings_, std::back_inserter(all)); }

 private:
  Standing& standing_of(const std::string& name) {
    const auto found = std::ranges::find(standings_, name, &Standing::name);
    return found != standings_.end() ? *found : standings_.emplace_back(Standing{curve_, among_, name});
  }

  void extend(std::vector<Stretch>& stretches, size_t place, const Margin& margin) const {
    using enum Stretch::Outcome;
    const double lead = std::log(margin.ratio);
    const Stretch::Outcome outcome = std::abs(lead) < tie_share ? ties : lead > 0 ? wins : loses;
    if (!has_order_ || stretches.empty() || stretches.back().outcome != outcome || stretches.back().last + 1 != place)
      stretches.push_back({outcome, place, place, place, margin});
    Stretch& stretch = stretches.back();
    stretch.last = place;
    if (std::abs(lead) <= std::abs(std::log(stretch.widest.ratio))) return;
    stretch.widest = margin;
    stretch.widest_at = place;
  }

  std::string curve_;
  std::string among_;
  bool has_order_;
  std::vector<Standing> standings_;
};

void add_algorithms(std::vector<Standing>& standings, const Study& study, std::span<const Point> points) {
  const StudyAxis* algorithms = algorithm_axis(study);
  if (algorithms == nullptr) return;
  const StudyAxis& main = *axes_by_interest(study).front();
  const bool has_order = magnitudes_of(main).has_value();
  // The keys are a curve's first point, and a place on the main axis.
  std::map<size_t, std::map<size_t, Contenders>> curves;
  for (const Point& point : points) {
    const SweepRow* best = point.fastest();
    if (best == nullptr || best->time <= 0) continue;
    const size_t algorithm = study.place_on(*algorithms, point.number);
    const size_t shared = point.number - algorithm * study.stride_of(*algorithms);
    const size_t place = study.place_on(main, shared);
    curves[shared - place * study.stride_of(main)][place].emplace_back(algorithms->values[algorithm].label, best);
  }
  for (const auto& [first, places] : curves) {
    Contest contest(name_of(study, first, {&main, algorithms}), "algorithm", has_order);
    for (const auto& [place, contenders] : places) contest.add(place, contenders);
    contest.move_to(standings);
  }
}

/// The main axis, unless that is the one whose values contend.
const StudyAxis* axis_along(const StudyAxis& main, const Standing& standing) {
  return main.name == standing.among ? nullptr : &main;
}

/// Where a standing has this outcome, and its widest margin there, as the faster's speed over the slower's.
std::array<std::string, 2> cells_of(const StudyAxis* axis, const Standing& standing, Stretch::Outcome outcome) {
  constexpr size_t most_ranges = 3;
  std::vector<std::string> ranges;
  std::optional<Margin> widest;
  for (const Stretch& stretch : standing.stretches) {
    if (stretch.outcome != outcome) continue;
    ranges.push_back(axis == nullptr ? "yes" : label_of(*axis, stretch.first));
    if (axis != nullptr && stretch.last > stretch.first)
      ranges.back().append(" to ").append(label_of(*axis, stretch.last));
    const auto& [rival, ratio, low, high] = stretch.widest;
    const Margin margin = ratio < 1 ? Margin{rival, 1 / ratio, 1 / high, 1 / low} : stretch.widest;
    if (!widest || margin.ratio > widest->ratio) widest = margin;
  }
  if (!widest) return {"-", ""};
  if (ranges.size() > most_ranges + 1) {
    ranges[most_ranges] = fmt::format("{} more", ranges.size() - most_ranges);
    ranges.resize(most_ranges + 1);
  }
  return {join(ranges), fmt::format("{:.2f}x ({:.2f} - {:.2f})", widest->ratio, widest->low, widest->high)};
}

}  // namespace

Margin margin_of(const SweepRow& row, const SweepRow& rival, bool share_a_point) {
  const auto room = [](double larger, double smaller) {
    return smaller > 0 && larger > 0 ? std::log(larger / smaller) : 0;
  };
  const auto if_slower = [&](const SweepRow& each) {
    return share_a_point ? room(each.speedup, each.speedup_low) : room(each.high, each.time);
  };
  const auto if_faster = [&](const SweepRow& each) {
    return share_a_point ? room(each.speedup_high, each.speedup) : room(each.time, each.low);
  };
  const double ratio = rival.time / row.time;
  return {rival.schedule, ratio, ratio / std::exp(std::hypot(if_slower(row), if_faster(rival))),
          ratio * std::exp(std::hypot(if_faster(row), if_slower(rival)))};
}

std::vector<Standing> find_cross_overs(const Study& study, std::span<const Point> points) {
  // The points of an inverse question differ in its knob too, so they are no fair contest.
  if (study.varied().empty() || study.least) return {};
  std::vector<Standing> standings;
  add_algorithms(standings, study, points);
  const StudyAxis& main = *axes_by_interest(study).front();
  const bool has_order = magnitudes_of(main).has_value();
  for (const Curve& curve : curves_of(study, points)) {
    Contest contest(curve.name, "schedule", has_order);
    for (const Point* point : curve.points) {
      Contenders contenders;
      for (const SweepRow& row : point->rows) {
        if (row.fault.empty() && row.time > 0) contenders.emplace_back(row.schedule, &row);
      }
      contest.add(study.place_on(main, point->number), contenders);
    }
    contest.move_to(standings);
  }
  return standings;
}

std::vector<AlignedTable> cross_over_tables(const Study& study, std::span<const Standing> standings) {
  using enum Stretch::Outcome;
  if (standings.empty()) return {};
  const StudyAxis& main = *axes_by_interest(study).front();
  std::vector<AlignedTable> tables;
  const Standing* before = nullptr;
  for (const Standing& standing : standings) {
    const StudyAxis* axis = axis_along(main, standing);
    const bool begins = before == nullptr || before->among != standing.among;
    if (begins) {
      tables.push_back({{{"with", standing.among, axis == nullptr ? "wins" : "wins at " + axis->name,
                          "by up to (80% interval)", "ties", "loses", "by up to"}},
                        "<<<><<>"});
    }
    const auto [won, lead] = cells_of(axis, standing, wins);
    const auto [lost, lag] = cells_of(axis, standing, loses);
    tables.back().first.push_back({begins || before->curve != standing.curve ? standing.curve : "", standing.name, won,
                                   lead, cells_of(axis, standing, ties)[0], lost, lag});
    before = &standing;
  }
  for (auto& [rows, alignment] : tables) {
    if (!rows[1].front().empty()) continue;
    for (std::vector<std::string>& row : rows) row.erase(row.begin());
    alignment.erase(0, 1);
  }
  return tables;
}

Json cross_overs_json(const Study& study, std::span<const Standing> standings) {
  Json list = Json::array();
  if (standings.empty()) return list;
  const StudyAxis& main = *axes_by_interest(study).front();
  for (const Standing& standing : standings) {
    const StudyAxis* axis = axis_along(main, standing);
    const auto label = [&](size_t place) { return axis == nullptr ? Json() : Json(axis->values[place].label); };
    for (const auto& [outcome, first, last, widest_at, widest] : standing.stretches) {
      list.push_back({{"curve", standing.curve},
                      {"among", standing.among},
                      {"name", standing.name},
                      {"outcome", std::array{"wins", "ties", "loses"}.at(static_cast<size_t>(outcome))},
                      {"axis", axis == nullptr ? Json() : Json(axis->name)},
                      {"from", label(first)},
                      {"to", label(last)},
                      {"widest_at", label(widest_at)},
                      {"rival", widest.rival},
                      {"ratio", widest.ratio},
                      {"ratio_low", widest.low},
                      {"ratio_high", widest.high}});
    }
  }
  return list;
}

}  // namespace fusesim
