#include "fusesim/models/routing/logged_steps.hpp"

#include <cmath>
#include <numeric>

namespace fusesim {
namespace {

double tokens_in(const LoggedStep& step) {
  return std::accumulate(step.popularity.begin(), step.popularity.end(), 0.0);
}

/// The main predictor of a step's time: the busiest rank's share of the tokens, or on one rank the share of experts
/// that are read.
double load_of(const RoutingRequest& request, const LoggedStep& step) {
  const int holders = std::max((request.ranks - request.shared_ranks) / request.tp, 1);
  const int64_t experts = std::ssize(step.popularity);
  if (holders == 1) return 1 - real(std::ranges::count(step.popularity, 0.0)) / real(experts);
  std::vector<double> rows(holders);
  for (int64_t expert = 0; expert < experts; ++expert)
    rows[expert / divide_up(experts, holders)] += step.popularity[expert];
  return std::ranges::max(rows) / tokens_in(step);
}

struct LoadedStep {
  const LoggedStep* step;
  double load;
};

/// The step nearest to the mean load of `steps`, carrying their total weight.
LoggedStep standing_for(const std::vector<LoadedStep>& steps) {
  double weight = 0;
  double load = 0;
  for (const LoadedStep& each : steps) {
    weight += each.step->weight;
    load += each.step->weight * each.load;
  }
  LoggedStep nearest =
      *std::ranges::min(steps, {}, [&](const LoadedStep& each) { return std::abs(each.load - load / weight); }).step;
  nearest.weight = weight;
  return nearest;
}

/// A step with few tokens differs from the mean by sampling noise alone, and the query's own tokens add their own
/// noise. This keeps only the part of the differences that chi-squared shows to exceed noise.
void remove_sampling_noise(std::vector<LoggedStep>& steps, const std::vector<double>& overall) {
  const double all = std::accumulate(overall.begin(), overall.end(), 0.0);
  const double experts = real(std::ranges::count_if(overall, [](double tokens) { return tokens > 0; }));
  double chi_squared = 0;
  for (const LoggedStep& step : steps) {
    for (size_t expert = 0; expert < overall.size(); ++expert) {
      const double expected = step.weight * overall[expert];
      if (expected > 0) chi_squared += std::pow(step.popularity[expert] - expected, 2) / expected;
    }
  }
  const double by_chance = (experts - 1) * real(std::ssize(steps) - 1);
  if (all == 0 || chi_squared == 0 || by_chance < chi_squared / 10) return;
  const double kept = std::sqrt(std::max(0.0, 1 - by_chance / chi_squared));
  for (LoggedStep& step : steps) {
    for (size_t expert = 0; expert < overall.size(); ++expert)
      step.popularity[expert] = std::lerp(step.weight * overall[expert], step.popularity[expert], kept);
  }
}

}  // namespace

std::vector<LoggedStep> typical_steps(const RoutingRequest& request, const std::vector<LoggedStep>& steps,
                                      size_t most) {
  const auto loaded = [&](const std::vector<LoggedStep>& some) {
    std::vector<LoadedStep> all;
    all.reserve(some.size());
    for (const LoggedStep& step : some) all.push_back({&step, load_of(request, step)});
    return all;
  };
  std::vector<LoggedStep> typical;
  if (steps.size() <= most) {
    typical = steps;
  } else {
    // Bands of equal width keep a rare step of great imbalance apart from the rest.
    const std::vector<LoadedStep> all = loaded(steps);
    const auto [least, greatest] = std::ranges::minmax(all, {}, &LoadedStep::load);
    const double width = std::max(greatest.load - least.load, 1e-9) / static_cast<double>(most);
    std::map<size_t, std::vector<LoadedStep>> bands;
    for (const LoadedStep& each : all)
      bands[std::min(static_cast<size_t>((each.load - least.load) / width), most - 1)].push_back(each);
    for (const auto& band : bands) typical.push_back(standing_for(band.second));
  }
  const int64_t first = standing_for(loaded(typical)).number;
  std::ranges::stable_partition(typical, [&](const LoggedStep& step) { return step.number == first; });
  return typical;
}

void follow_steps(const std::vector<LoggedStep>& steps, RoutingRequest& request) {
  request.popularity = steps.front().popularity;
  if (steps.size() == 1) return;
  request.overall.assign(request.popularity.size(), 0);
  for (const LoggedStep& step : steps)
    std::ranges::transform(request.overall, step.popularity, request.overall.begin(), std::plus<>());
  const double tokens = std::accumulate(request.overall.begin(), request.overall.end(), 0.0);
  std::vector<LoggedStep> weighed = steps;
  for (LoggedStep& step : weighed) step.weight = tokens_in(step) / tokens;
  remove_sampling_noise(weighed, request.overall);
  request.steps = typical_steps(request, weighed, most_timed_steps);
  request.popularity = request.steps.front().popularity;
}

std::shared_ptr<const Routing> routing_in(const Routing& routing, const LoggedStep& step) {
  return routing.shared({static_cast<int>(step.number)}, [&] {
    RoutingRequest request = routing.request();
    request.popularity = step.popularity;
    request.steps.clear();
    return std::make_shared<const Routing>(std::move(request));
  });
}

}  // namespace fusesim
