#pragma once

#include "fusesim/calibration/profile/part_times.hpp"
#include "fusesim/models/ops/query.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim {

/// The parts of a model's step on its busiest rank. The query is already `prepared`.
PartTimes predicted_parts(const Query& query, const ScheduleKind& kind, engine::Worker& worker);

}  // namespace fusesim
