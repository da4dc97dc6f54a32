#pragma once

#include <map>
#include <optional>
#include <string>

#include "fusesim/models/collectives/collective_cost.hpp"

namespace fusesim {

/// What an op tells of a query, so that a prediction finds the measurements that speak for it.
struct Traits {
  /// Measurements of another variant, such as another mode of dispatch, say nothing of this one. By default the variant
  /// is the collective's algorithm.
  std::optional<std::string> variant;
  std::map<std::string, int64_t> more_sizes;  ///< These must lie near the measured ones too.
  bool is_as_measured = true;                 ///< No option takes it off the path that benchmarks time.
  bool is_plain_call = true;  ///< A collective does nothing but move its bytes, so its time can fit the wires.
  /// The key whose basis widens an interval. By default it is the GEMM's efficiency, or else the library's.
  std::string deciding_figure;
  std::optional<CollectiveCall> library_call;  ///< The op is no surer than this collective in it.
};

}  // namespace fusesim
