#include "fusesim/base/ticks.hpp"

#include <algorithm>
#include <cmath>

namespace fusesim {
namespace {

/// A value this close to a tick counts as lying on it.
constexpr double tick_slack = 1e-9;

/// The value at a place of the sequence ... 0.5, 1, 2, 5, 10 ..., where 1 has place 0.
double round_value(int place) {
  const auto power = static_cast<int>(std::floor(place / 3.0));
  const int digit = place - 3 * power;
  return (digit == 2 ? 5 : digit + 1) * std::pow(10.0, power);
}

/// The place of the largest round value that is at most `value`.
int place_below(double value) {
  int place = 3 * static_cast<int>(std::floor(std::log10(value))) - 1;
  while (round_value(place + 1) <= value * (1 + tick_slack)) ++place;
  return place;
}

}  // namespace

std::vector<double> linear_ticks(double least, double most) {
  if (most - least <= 1e-3 * std::abs(most)) {
    const double room = most == 0 ? 1 : std::abs(most) / 20;
    least -= most == 0 ? 0 : room;
    most += room;
  }
  const double step = round_value(place_below((most - least) / 3));
  const double first = std::floor(least / step + tick_slack);
  std::vector<double> ticks;
  while (ticks.size() < 2 || ticks.back() < most - step * tick_slack)
    ticks.push_back((first + static_cast<double>(ticks.size())) * step);
  return ticks;
}

std::vector<double> logarithmic_ticks(double least, double most, double base) {
  if (base == 10 && most < 3 * least) return linear_ticks(least, most);
  std::vector<double> ticks;
  if (base == 10 && most < 300 * least) {
    for (int place = place_below(least); ticks.empty() || ticks.back() < most * (1 - tick_slack); ++place)
      ticks.push_back(round_value(place));
    return ticks;
  }
  constexpr int most_steps = 7;
  const auto first = static_cast<int>(std::floor(std::log(least) / std::log(base) + tick_slack));
  const int span = std::max(static_cast<int>(std::ceil(std::log(most) / std::log(base) - tick_slack)) - first, 1);
  const int step = (span + most_steps - 1) / most_steps;
  for (int power = 0; power < span + step; power += step) ticks.push_back(std::pow(base, first + power));
  return ticks;
}

}  // namespace fusesim
