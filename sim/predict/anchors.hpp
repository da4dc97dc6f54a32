#pragma once

#include "fusesim/models/ops/query.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim {

/// How many times longer than the model the user's GEMM and collective took.
struct AnchorFactors {
  double gemm = 1;
  double communication = 1;
  /// Whether the timings are too short for the fixed time that was calibrated for `serial`.
  bool replace_anchor = false;
};

/// The factors for the query's --measured timings. These describe the system before its settings, so that a what-if
/// starts from them.
AnchorFactors find_anchor_factors(const Query& query, engine::Worker& worker);

/// The query on a system whose GEMMs and interconnect are slower by these factors, in rates and latencies alike.
Query anchored(Query query, const AnchorFactors& factors);

}  // namespace fusesim
