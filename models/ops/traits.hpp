#pragma once

#include <map>
#include <optional>
#include <string>

#include "fusesim/models/collectives/collective_cost.hpp"

namespace fusesim {

/// The key of training's interval among a system's `source_spreads`.
inline constexpr const char* training_spread = "training";
/// The same for a serving engine's time a token, and for its time to the first token.
inline constexpr const char* serving_spread = "serving";
inline constexpr const char* first_token_spread = "first token";

/// The properties of a query by which a prediction finds the measurements that support it.
struct Traits {
  /// Measurements of another variant, such as another mode of dispatch, do not apply to this one. By default the
  /// variant is the collective's algorithm.
  std::optional<std::string> variant;
  std::map<std::string, int64_t> more_sizes;  ///< Further sizes that must also lie near the measured ones.
  bool is_as_measured = true;                 ///< No option takes the query off the path that benchmarks time.
  bool is_plain_call = true;  ///< The collective only moves its bytes, so its time can fit the link figures.
  /// The key whose basis widens an interval. By default it is the GEMM's efficiency, or else the library's.
  std::string deciding_figure;
  bool has_unequal_work = false;  ///< Some schedules give their ranks unequal work, and others even it out.
  bool is_training = false;       ///< Training steps have constants of their own, and one interval over all sources.
  bool is_served = false;         ///< So have the steps of a serving engine, which have its host.
  std::optional<CollectiveCall> library_call;  ///< The op's prediction is no more certain than this collective's.
};

}  // namespace fusesim
