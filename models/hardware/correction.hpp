#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace fusesim {

/// What measurements showed that a physical model misses: a factor on time, kept on a grid of sizes and interpolated
/// on a log scale. It fades to 1 outside the grid.
struct Correction {
  std::vector<std::vector<int64_t>> axes;  ///< The rising sizes at which each axis has a knot.
  std::vector<int> per_mille;              ///< 1000 x ln(factor) at each knot; the last axis varies fastest.

  struct Weight {
    size_t knot;
    double weight;
  };

  size_t knots() const;

  /// The knots around `point`, and the share that each has in its value.
  std::vector<Weight> weights_at(std::span<const double> point) const;

  double factor_at(std::span<const double> point) const;
};

}  // namespace fusesim
