#pragma once

#include "fusesim/kernels/run/run.hpp"

namespace fusesim::kernels {

/// Runs a sharded plan's schedules on threads. Each verdict checks every step against its promises, and also the
/// reassembled results against the chain computed on one rank in double precision.
std::vector<ScheduleRun> run_sharded(const Query& query, Backend& backend);

}  // namespace fusesim::kernels
