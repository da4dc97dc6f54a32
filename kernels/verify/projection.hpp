#pragma once

#include "fusesim/kernels/verify/expected.hpp"

namespace fusesim::kernels {

/// Tests every element of a sum of products in a fraction of the time that working them out would take. A block of a
/// row, times random weights, is compared with the input's row times the same sum of the weight's rows (Freivalds).
class Projection {
 public:
  Projection(const Programs& programs, const InputOf& input_of, int64_t block)
      : programs_(programs), input_of_(input_of), block_(block) {}

  /// Whether the promise is linear in the op's inputs, and doubles hold its numbers.
  bool applies(const Promise& promise, DType dtype) const;

  int64_t block() const { return block_; }

  /// For each block of each row of the promise's box, whether `got` is further off than usual rounding puts it.
  std::vector<bool> suspects(const Promise& promise, const Matrix& got, const Expectations& expectations);

 private:
  using Doubles = std::vector<double>;

  /// One contribution's projections, by row and block.
  const Doubles& projected(const Contribution& part);

  const Programs& programs_;
  const InputOf& input_of_;
  int64_t block_;
  /// A cache of projections, since ranks are often promised the same contributions.
  std::map<std::vector<int64_t>, Doubles> known_;
};

}  // namespace fusesim::kernels
