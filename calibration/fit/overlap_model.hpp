#pragma once

#include "fusesim/calibration/fit/shared_figures.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim {

/// The constants of the mechanisms that all fused GEMM ops share. Each row is simulated on its own system.
Model overlap_model(FusedRows whose, engine::Worker& worker);

/// Whether a row pays for handing eager collectives to a second stream, on a system where that costs anything.
bool pays_handovers(const Query& query);

/// The cost of that handover to a second stream, which is specific to one vendor's runtime.
Model handover_model(engine::Worker& worker);

/// Ops that are built from other models' parts, and have no constants of their own. If a held-out source of `rows` is
/// also in `overlap_rows`, the shared constants are fitted again without it, from their values in `start`.
Model composite_model(FusedRows whose, const Observations& rows, const System& start, const Observations& overlap_rows,
                      engine::Worker& worker);

}  // namespace fusesim
