#pragma once

#include "fusesim/kernels/device/executor.hpp"

namespace fusesim::kernels {

/// A task, and the earlier steps of other streams that must end before it begins.
struct QueuedTask {
  int rank = 0;
  int task = 0;
  std::vector<size_t> after;
  bool is_awaited = false;  ///< Whether a later step lists this one in `after`.
};

/// Orders all tasks so that one host thread can queue them on in-order streams. Flags become edges, so nothing spins,
/// and ranks can share a device. Additions into one buffer are chained, so that they need no atomics. Throws
/// CheckFailed if the schedule deadlocks.
std::vector<QueuedTask> queue_order(const Programs& programs);

}  // namespace fusesim::kernels
