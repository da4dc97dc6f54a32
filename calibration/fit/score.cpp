#include "fusesim/calibration/fit/score.hpp"

#include <cmath>
#include <vector>

#include "fusesim/base/statistics.hpp"
#include "fusesim/sim/predict/evidence.hpp"

namespace fusesim {
namespace {

template <typename Measure>
std::vector<Sample> weighted(std::span<const Comparison> comparisons, const Measure& measure) {
  std::vector<std::string> sources;
  for (const Comparison& comparison : comparisons) sources.push_back(comparison.source);
  std::vector<Sample> samples;
  for (const double weight : equal_group_weights(sources))
    samples.push_back({measure(comparisons[samples.size()]), weight});
  return samples;
}

Errors errors_of(const std::vector<Sample>& samples) {
  return {quantile(samples, 0.5), quantile(samples, 0.9), quantile(samples, 1)};
}

std::optional<double> share_held(std::span<const Comparison> comparisons, std::optional<bool> Comparison::*holds) {
  double held = 0;
  double all = 0;
  const auto as_number = [&](const Comparison& row) {
    return static_cast<double>((row.*holds).has_value() ? (row.*holds == true ? 1 : 0) : -1);
  };
  for (const auto [value, weight] : weighted(comparisons, as_number)) {
    if (value < 0) continue;
    held += value * weight;
    all += weight;
  }
  return all > 0 ? std::optional(held / all) : std::nullopt;
}

}  // namespace

double Comparison::time_error() const {
  return measured > Seconds{} ? std::abs(predicted / measured - 1) : in_microseconds(predicted);
}

std::vector<Comparison> first_tokens_of(std::span<const Comparison> comparisons) {
  std::vector<Comparison> first_tokens;
  for (const Comparison& row : comparisons) {
    const ServedComparison served = row.served.value_or(ServedComparison{});
    if (const Seconds measured = served.measured_first_token.value_or(Seconds{}); measured > Seconds{})
      first_tokens.push_back({.source = row.source,
                              .predicted = served.predicted_first_token,
                              .measured = measured,
                              .holds_time = served.holds_first_token});
  }
  return first_tokens;
}

Score score(std::span<const Comparison> comparisons) {
  Score result{.rows = static_cast<int>(comparisons.size()),
               .time = errors_of(weighted(comparisons, [](const Comparison& row) { return row.time_error(); }))};
  result.times_held = share_held(comparisons, &Comparison::holds_time);
  result.speedups_held = share_held(comparisons, &Comparison::holds_speedup);
  std::vector<Comparison> fused;
  for (const Comparison& row : comparisons) {
    if (!row.measured_speedup || !row.predicted_speedup) continue;
    fused.push_back(row);
    if (std::abs(*row.measured_speedup - 1) <= clear_gain) continue;
    ++result.verdicts;
    if ((*row.predicted_speedup > 1) == (*row.measured_speedup > 1)) ++result.right_verdicts;
  }
  if (!fused.empty()) {
    result.speedup = errors_of(weighted(
        fused, [](const Comparison& row) { return std::abs(*row.predicted_speedup / *row.measured_speedup - 1); }));
    if (result.speedups_held) {
      result.speedup_width =
          quantile(weighted(fused, [](const Comparison& row) { return std::exp(2 * row.speedup_spread); }), 0.5);
    }
  }
  return result;
}

double spread_of(std::span<const Comparison> comparisons) {
  return quantile(
      weighted(comparisons, [](const Comparison& row) { return std::abs(std::log(row.predicted / row.measured)); }),
      0.8);
}

double speedup_spread_of(std::span<const Comparison> comparisons) {
  std::vector<Comparison> fused(comparisons.begin(), comparisons.end());
  std::erase_if(fused, [](const Comparison& row) { return !row.measured_speedup || !row.predicted_speedup; });
  return quantile(weighted(fused,
                           [](const Comparison& row) {
                             return std::abs(std::log(*row.predicted_speedup / *row.measured_speedup)) / row.stake;
                           }),
                  0.8);
}

}  // namespace fusesim
