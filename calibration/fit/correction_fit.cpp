#include "fusesim/calibration/fit/correction_fit.hpp"

#include <Eigen/IterativeLinearSolvers>
#include <Eigen/SparseCore>
#include <algorithm>
#include <cmath>
#include <set>

#include "fusesim/calibration/fit/least_squares.hpp"

namespace fusesim {
namespace {

using Sparse = Eigen::SparseMatrix<double>;
using Entries = std::vector<Eigen::Triplet<double>>;

/// The limit keeps a table with three axes near 40 KB. A table with two axes has room for every power of two.
constexpr size_t most_knots_an_axis(size_t axes) { return axes == 2 ? 48 : 24; }
/// How strongly each knot is pulled toward no correction, as a number of measurements.
constexpr double shrinkage = 0.02;
constexpr int reweightings = 5;
/// No correction is larger than e^2 either way. A larger miss means that something else was measured.
constexpr double largest_log_ratio = 2;

/// The knots are the measured sizes if those are few, or else the roundest of them, spread over the whole range.
std::vector<int64_t> choose_knots(const std::set<int64_t>& sizes, size_t axes) {
  std::vector<int64_t> knots(sizes.begin(), sizes.end());
  const auto roundness = [](int64_t size) { return static_cast<double>(size & -size) / static_cast<double>(size); };
  const auto cost_of_dropping = [&](size_t at) {
    const double gap = std::log(static_cast<double>(knots[at + 1]) / static_cast<double>(knots[at - 1]));
    return gap * (1 + roundness(knots[at]));
  };
  constexpr size_t thinned_at_once = 2000;
  for (const size_t stride = knots.size() / thinned_at_once + 1; knots.size() > thinned_at_once + 1;) {
    std::erase_if(knots,
                  [&, at = size_t{0}](int64_t size) mutable { return at++ % stride != 0 && size != *sizes.rbegin(); });
  }
  while (knots.size() > most_knots_an_axis(axes)) {
    size_t cheapest = 1;
    for (size_t at = 2; at + 1 < knots.size(); ++at) {
      if (cost_of_dropping(at) < cost_of_dropping(cheapest)) cheapest = at;
    }
    knots.erase(knots.begin() + static_cast<std::ptrdiff_t>(cheapest));
  }
  return knots;
}

int per_mille_of(double log_ratio) {
  return static_cast<int>(std::lround(1000 * std::clamp(log_ratio, -largest_log_ratio, largest_log_ratio)));
}

Correction product_of(const Correction& first, const Correction& second) {
  Correction product;
  for (size_t dimension = 0; dimension < first.axes.size(); ++dimension) {
    std::set<int64_t> sizes(first.axes[dimension].begin(), first.axes[dimension].end());
    sizes.insert(second.axes[dimension].begin(), second.axes[dimension].end());
    product.axes.push_back(choose_knots(sizes, first.axes.size()));
  }
  std::vector<double> point(product.axes.size());
  for (size_t knot = 0; knot < product.knots(); ++knot) {
    for (size_t dimension = point.size(), rest = knot; dimension-- > 0; rest /= product.axes[dimension].size()) {
      point[dimension] = static_cast<double>(product.axes[dimension][rest % product.axes[dimension].size()]);
    }
    product.per_mille.push_back(per_mille_of(std::log(first.factor_at(point) * second.factor_at(point))));
  }
  return product;
}

/// Penalises each knot's value, and the difference between neighbours, more so the closer they are.
Sparse penalty_of(const Correction& grid, std::span<const double> smoothness) {
  const auto knots = static_cast<int>(grid.knots());
  Entries entries;
  for (int knot = 0; knot < knots; ++knot) {
    entries.emplace_back(knot, knot, shrinkage);
    int stride = 1;
    for (size_t dimension = grid.axes.size(); dimension-- > 0;) {
      const auto& axis = grid.axes[dimension];
      if (const size_t at = static_cast<size_t>(knot / stride) % axis.size(); at + 1 < axis.size()) {
        const double octaves = std::log2(static_cast<double>(axis[at + 1]) / static_cast<double>(axis[at]));
        const double weight = smoothness[dimension] / std::max(octaves, 0.25);
        const int next = knot + stride;
        entries.insert(entries.end(),
                       {{knot, knot, weight}, {next, next, weight}, {knot, next, -weight}, {next, knot, -weight}});
      }
      stride *= static_cast<int>(axis.size());
    }
  }
  Sparse penalty(knots, knots);
  penalty.setFromTriplets(entries.begin(), entries.end());
  return penalty;
}

}  // namespace

Correction fit_correction(std::span<const Miss> misses, std::span<const double> smoothness) {
  Correction correction;
  for (size_t dimension = 0; dimension < smoothness.size(); ++dimension) {
    std::set<int64_t> sizes;
    for (const Miss& miss : misses) sizes.insert(std::max<int64_t>(std::llround(miss.point[dimension]), 1));
    correction.axes.push_back(choose_knots(sizes, smoothness.size()));
  }

  const auto count = static_cast<int>(misses.size());
  Entries entries;
  Eigen::VectorXd wanted(count);
  for (int row = 0; row < count; ++row) {
    for (const auto [knot, weight] : correction.weights_at(misses[row].point)) entries.emplace_back(row, knot, weight);
    wanted[row] = std::clamp(misses[row].log_ratio, -largest_log_ratio, largest_log_ratio);
  }
  const Sparse penalty = penalty_of(correction, smoothness);
  Sparse interpolate(count, penalty.cols());
  interpolate.setFromTriplets(entries.begin(), entries.end());

  Eigen::VectorXd values = Eigen::VectorXd::Zero(penalty.cols());
  for (int round = 0; round < reweightings; ++round) {
    const Eigen::VectorXd weights = (interpolate * values - wanted).unaryExpr(&robust_weight);
    const Sparse weighted = interpolate.transpose() * weights.asDiagonal();
    const Sparse normal = weighted * interpolate + penalty;
    Eigen::ConjugateGradient<Sparse, Eigen::Lower | Eigen::Upper> solver(normal);
    solver.setTolerance(1e-6);
    values = solver.solveWithGuess(weighted * wanted, values).eval();
  }
  for (const double value : values) correction.per_mille.push_back(per_mille_of(value));
  return correction;
}

void refine_correction(System& system, const std::string& key, std::span<const Miss> misses,
                       std::span<const double> smoothness) {
  const Correction further = fit_correction(misses, smoothness);
  auto& correction = system.corrections[key];
  correction = std::make_shared<const Correction>(correction ? product_of(*correction, further) : further);
}

}  // namespace fusesim
