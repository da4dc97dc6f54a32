#include "fusesim/sim/study/ladder.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/sim/predict/binding_keys.hpp"

namespace fusesim {
namespace {

constexpr int usual_doublings = 8;
constexpr double largest_size = 1 << 20;
constexpr double most_bytes_to_try = 0x1p40;
constexpr double largest_count = 1024;

/// Where a search is centred if the system's own value is 0 or unlimited.
double typical_value(Quantity quantity) {
  constexpr std::array<double, 6> by_quantity{1, 1e-6, 1e9, 1e12, 1e15, 1e3};
  return by_quantity.at(static_cast<size_t>(quantity));
}

std::vector<double> doublings(double first, double last) {
  std::vector<double> values;
  for (int doubling = 0; std::ldexp(first, doubling) < last; ++doubling) values.push_back(std::ldexp(first, doubling));
  values.push_back(last);
  return values;
}

Ladder ladder_of_key(const Figure& figure, const Query& query) {
  const double own = figure.get(*query.system);
  const double centre = own > 0 && own < unlimited ? own : typical_value(figure.quantity);
  Ladder ladder{.descends = is_a_cost(figure)};
  if (figure.whole) {
    // A domain gains nothing from room for more ranks than there are.
    const double most = figure.key == "link.ranks" ? real(devices_of(query)) * query.placement.stride
                                                   : std::ldexp(centre, usual_doublings);
    ladder.rungs = doublings(std::max(figure.least, 1.0), std::min(most, figure.most));
    ladder.step = 1;
    return ladder;
  }
  const auto add = [&](double value) {
    value = std::clamp(value, figure.least, figure.most);
    if (ladder.rungs.empty() || value != ladder.rungs.back()) ladder.rungs.push_back(value);
  };
  const int better = ladder.descends ? -1 : 1;
  for (const int doubling : {-24, -20, -16, -12, -usual_doublings}) add(std::ldexp(centre, better * doubling));
  ladder.first_usual = ladder.rungs.size() - 1;
  for (int doubling = 1 - usual_doublings; doubling <= usual_doublings; ++doubling)
    add(std::ldexp(centre, better * doubling));
  if (ladder.descends) add(0);
  return ladder;
}

/// A GEMM's sizes are global and are split evenly, so the search steps by the rank count.
double step_of_size(const Op& op, Flags flags, const std::string& size, Catalog& catalog) {
  if (std::ranges::count(op.sizes, "k") == 0) return 1;
  flags[size] = "1";
  const Query query = parse_query(op.name, flags, catalog);
  return op.parts(query).gemm ? query.placement.ranks : 1;
}

}  // namespace

Ladder ladder_of(const Op& op, const Flags& flags, const InverseQuestion& question, Catalog& catalog) {
  const std::string& knob = question.knob;
  if (is_a_key(knob)) {
    const Query query = parse_query(op.name, flags, catalog);
    if (knob.starts_with("network.") && !op.step_of && query.placement.nodes() == 1 &&
        devices_of(query) == query.placement.ranks)
      fail("all ranks are in one node, so {} has no effect", knob);
    const bool gives_ranks = std::ranges::any_of(std::array{"ranks", "tp", "dp", "ep"},
                                                 [&](const char* flag) { return flags.contains(flag); });
    if ((knob == "link.ranks" || knob == "host.ranks") && !gives_ranks)
      fail("the group is one node by default, and would change with {}; give --ranks", knob);
    return ladder_of_key(find_figure(knob), query);
  }
  const bool is_a_size = std::ranges::count(op.sizes, knob) > 0;
  // Many ranks take long to simulate, so a count is not followed far past the goal.
  if (!is_a_size) return {.rungs = doublings(1, largest_count), .step = 1, .rungs_past_goal = 1};
  Ladder ladder{.descends = question.goal.kind == Goal::Kind::time, .step = step_of_size(op, flags, knob, catalog)};
  const double most = knob == "bytes" ? most_bytes_to_try : largest_size;
  ladder.rungs = doublings(ladder.step, std::floor(most / ladder.step) * ladder.step);
  if (ladder.descends) std::ranges::reverse(ladder.rungs);
  return ladder;
}

Ladder turned(Ladder ladder) {
  std::ranges::reverse(ladder.rungs);
  ladder.rungs.resize(ladder.rungs.size() - std::exchange(ladder.first_usual, 0));
  ladder.descends = !ladder.descends;
  return ladder;
}

}  // namespace fusesim
