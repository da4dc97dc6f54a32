#pragma once

#include "fusesim/calibration/fit/model_fit.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim {

inline constexpr const char* sources_split = "sources";

/// Whose timings of fused ops a calibration has.
struct FusedRows {
  /// They are one user's, on the system that is being calibrated, and so anchor that user's kernels.
  bool are_own = false;
  /// They are of so many sources that only whole sources are left out.
  bool have_many_sources = false;
};

/// The constants of the mechanisms that all fused GEMM ops share. Each row is simulated on its own system.
Model overlap_model(FusedRows whose, engine::Worker& worker);

/// Whether a row pays for handing eager collectives to a second stream, on a system where that costs anything.
bool pays_handovers(const Query& query);

/// That cost, which belongs to one vendor's runtime.
Model handover_model(engine::Worker& worker);

/// Ops that are made of other models' parts, and have no constants of their own. Where a source of `rows` that is left
/// out is also among `overlap_rows`, the shared constants are fitted again without it, from their values in `start`.
Model composite_model(FusedRows whose, const Observations& rows, const System& start, const Observations& overlap_rows,
                      engine::Worker& worker);

}  // namespace fusesim
