#pragma once

#include <map>

#include "fusesim/traces/timeline.hpp"

namespace fusesim::replay {

/// A wait of the host for the device, before a launch, that no recorded call shows.
struct HostWait {
  SliceId awaited;
  int64_t busy_ns = 0;  ///< The time that the host spent on other work since the previous launch.
};

/// Finds where the host polls for a kernel's result or its launch queue is full. The key is the launch that follows.
std::map<SliceId, HostWait> unrecorded_host_waits(const Timeline& timeline, int rank);

}  // namespace fusesim::replay
