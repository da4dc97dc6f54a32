#pragma once

#include "fusesim/viewer/activity.hpp"

namespace fusesim::viewer {

/// A stretch of time in which the host is in one frame.
struct HostStretch {
  Range time;
  SliceId frame;
  Activity activity = Activity::host_op;
};

/// Folds a rank's threads into one line, in order of time. At each moment it has a thread's innermost frame: of several
/// threads, that of the one which is nearest to the device.
std::vector<HostStretch> host_line(const Trace& trace, const Activities& activities, int rank);

}  // namespace fusesim::viewer
