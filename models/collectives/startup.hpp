#pragma once

#include "fusesim/models/collectives/collective_cost.hpp"

namespace fusesim {

/// The time before a call's transfers flow at their full rate.
Seconds startup_time(const System& system, const CollectiveCall& call, const Method& method);

}  // namespace fusesim
