#include "fusesim/calibration/fit/response.hpp"

#include <cmath>

#include "fusesim/models/system/figures.hpp"

namespace fusesim {

Response::Response(const std::vector<FreeFigure>& figures, const System& start,
                   const std::function<Times(const System&)>& simulate)
    : at_start_(simulate(start)) {
  for (const FreeFigure& free : figures) {
    const Figure& figure = find_figure(free.key);
    std::map<double, Times> times{{figure.get(start), at_start_}};
    for (const double value : {free.least, std::lerp(free.least, free.most, 0.4), free.most}) {
      System trial = start;
      figure.set(trial, value);
      if (!times.contains(value)) times[value] = simulate(trial);
    }
    trials_.emplace_back(&figure, std::move(times));
  }
}

Response::Times Response::times_on(const System& system) const {
  Times result = at_start_;
  for (const auto& [figure, times] : trials_) {
    const double value = figure->get(system);
    auto above = times.upper_bound(value);
    if (above == times.begin()) ++above;
    if (above == times.end()) --above;
    const auto below = std::prev(above);
    const double upward = (value - below->first) / (above->first - below->first);
    for (size_t at = 0; at < result.size(); ++at)
      result[at] += below->second[at] + upward * (above->second[at] - below->second[at]) - at_start_[at];
  }
  return result;
}

}  // namespace fusesim
