#pragma once

#include "fusesim/models/ops/query.hpp"
#include "fusesim/sim/engine/simulation.hpp"

namespace fusesim {

/// Where a step's time goes on its busiest rank. The parts add up to that time, and the last is the wait for the host.
using TimeSplit = std::vector<std::pair<const char*, Seconds>>;

/// `timeline` is that rank's. The op must have a job.
TimeSplit split_time(const Query& query, const Simulation& simulation, const RankTimeline& timeline);

}  // namespace fusesim
