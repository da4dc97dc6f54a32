#pragma once

#include "fusesim/calibration/fit/model_fit.hpp"
#include "fusesim/calibration/health/health.hpp"
#include "fusesim/calibration/health/yardstick.hpp"

namespace fusesim {

/// Judges the runs of collectives by NCCL's messages, by each other and by the yardstick. The rows of a slow node or a
/// wrong transport are set aside and leave `collectives`, unless their fabric has no other run. `copy_share` is what
/// check_pairs returned.
void check_runs(Observations& collectives, std::vector<MeasurementFile>& files, Yardstick yardstick, double copy_share,
                Health& health);

}  // namespace fusesim
