#pragma once

#include "fusesim/models/own/own_schedule.hpp"

namespace fusesim {

/// Throws CheckFailed unless all ranks call barriers and collectives in the same order, and the ranks of a group call
/// them on the same boxes.
void require_same_collectives(const OwnSchedule& schedule);

}  // namespace fusesim
