#pragma once

#include "fusesim/kernels/verify/expected.hpp"

namespace fusesim::kernels {

struct Verdict {
  int64_t elements = 0;
  int64_t compared = 0;
  int64_t wrong = 0;
  double worst = 0;         ///< The largest error, as a share of its tolerance.
  std::string first_wrong;  ///< The position and values of the first wrong element.

  void add(const Verdict& other);
  /// Counts one comparison. NaN matches only NaN.
  void compare(double got, double wanted, double tolerance, const std::function<std::string()>& place);
};

/// Compares the outputs of the executor's ranks with their promises, each element within its tolerance, and all
/// together within what independent roundings explain. If that takes more than `most_multiplications`, sums of products
/// are tested by a Projection, and worked out only for its suspects and an even sample.
Verdict compare_with_reference(const Programs& programs, Executor& executor, const InputOf& input_of,
                               Expectations& expectations, double most_multiplications);

}  // namespace fusesim::kernels
