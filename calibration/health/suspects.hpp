#pragma once

#include "fusesim/calibration/health/timed_run.hpp"

namespace fusesim {

/// Slow runs, and the hosts that are in all of them and in no sound run.
struct Blame {
  std::vector<std::string> hosts;  ///< Empty if the one run names no host, or if all its hosts ran well elsewhere.
  std::vector<const TimedRun*> runs;
};

/// Explains the slow runs by few hosts. A sound run clears its hosts only of runs with no more ranks on a node, since
/// it may not have used the GPU or the NIC at fault.
std::vector<Blame> blame_hosts(std::vector<const TimedRun*> slow, const std::vector<const TimedRun*>& sound);

}  // namespace fusesim
