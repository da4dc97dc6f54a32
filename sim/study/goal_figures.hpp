#pragma once

#include "fusesim/base/error.hpp"
#include "fusesim/sim/predict/binding_keys.hpp"
#include "fusesim/sim/study/goal.hpp"
#include "fusesim/sim/study/reading.hpp"
#include "fusesim/sim/study/study.hpp"

namespace fusesim {

/// A goal's figure, and the schedule that it belongs to.
struct GoalFigure {
  const ScheduleKind* kind = nullptr;
  Reading figure;
};

/// Whether `figure_of` failed because the query does not fit the device.
bool is_for_want_of_memory(const Error& error);

/// Fails if the op has no such figure.
void require_figure(const Op& op, const Goal& goal);

/// The figure of the fastest schedule that is compared; for a gain, of the fastest that overlaps. Fails if the query
/// does not fit the device.
GoalFigure figure_of(const Goal& goal, const Query& query, const ScheduleScope& scope, engine::Worker& worker);

/// The keys that bring one schedule nearest to the goal, best first. The query is `prepared`, unless it is of a
/// deployment.
std::vector<KeySaving> keys_towards(const Goal& goal, const Query& query, const ScheduleKind& kind, size_t most,
                                    engine::Worker& worker);

/// The time of the query's FLOPs at the device's peak, so that its MFU is this over its time. It is 0 unless the op is
/// a model or has one GEMM.
Seconds time_at_peak(const Query& query);

}  // namespace fusesim
