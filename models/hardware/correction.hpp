#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace fusesim {

/// A learned factor on time that corrects what a physical model misses. It is kept on a grid of sizes, interpolated on
/// a log scale, and fades to 1 outside the grid.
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
