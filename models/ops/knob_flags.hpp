#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

/// Sets the knobs of the shipped schedules: algorithm, chunks, sms, tile and wave-groups. A knob that `flags` lack is
/// left to the schedule.
void read_knobs(const Flags& flags, Query& query);

}  // namespace fusesim
