#pragma once

#include "fusesim/models/ops/query.hpp"

// What `calibrate` has learned from a user's timings of a whole fused kernel.

namespace fusesim {

/// The system's anchor for this schedule, or null if it has none.
const KernelAnchor* anchor_of(const Query& query, const ScheduleKind& kind);

/// How many times as long as `modelled` the user's kernel takes. A schedule that was not timed follows `serial`, so
/// that a slower machine does not pass for a gain.
double anchored_slowdown(const Query& query, const ScheduleKind& kind, Seconds modelled);

}  // namespace fusesim
