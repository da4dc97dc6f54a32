#include "fusesim/models/hardware/correction.hpp"

#include <algorithm>
#include <cmath>

namespace fusesim {
namespace {

/// Past the last knot, a correction falls to 1/e over this many doublings of a size.
constexpr double fading_octaves = 3;

}  // namespace

size_t Correction::knots() const {
  size_t count = 1;
  for (const auto& axis : axes) count *= axis.size();
  return count;
}

std::vector<Correction::Weight> Correction::weights_at(std::span<const double> point) const {
  std::vector<Weight> weights{{0, 1}};
  weights.reserve(size_t{1} << axes.size());
  for (size_t dimension = 0; dimension < axes.size(); ++dimension) {
    const std::vector<int64_t>& axis = axes[dimension];
    const auto knot = [&](size_t index) { return static_cast<double>(axis[index]); };
    const double size = std::max(point[dimension], 1.0);
    const double inside = std::clamp(size, knot(0), knot(axis.size() - 1));
    const double fade = std::exp(-std::pow(std::log2(size / inside) / fading_octaves, 2));
    const size_t below = std::ranges::upper_bound(axis, static_cast<int64_t>(inside)) - axis.begin() - 1;
    const double upward =
        inside > knot(below) ? std::log(inside / knot(below)) / std::log(knot(below + 1) / knot(below)) : 0;

    for (size_t i = 0, count = weights.size(); i < count; ++i) {
      const Weight corner{weights[i].knot * axis.size() + below, weights[i].weight * fade};
      weights[i] = {corner.knot, corner.weight * (1 - upward)};
      if (upward > 0) weights.push_back({corner.knot + 1, corner.weight * upward});
    }
  }
  return weights;
}

double Correction::factor_at(std::span<const double> point) const {
  double sum = 0;
  for (const auto [knot, weight] : weights_at(point)) sum += weight * per_mille[knot];
  return std::exp(sum / 1000);
}

}  // namespace fusesim
