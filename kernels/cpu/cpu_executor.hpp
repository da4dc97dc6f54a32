#pragma once

#include "fusesim/kernels/cpu/cluster.hpp"
#include "fusesim/kernels/device/executor.hpp"

namespace fusesim::kernels {

/// Each stream is a thread, and a rank's kernels take turns, as on one core. Without a `cluster` all ranks share this
/// process's memory; with one, the process is one rank. `run` throws CheckFailed if nothing moves for `timeout`.
std::unique_ptr<Executor> make_cpu_executor(Programs programs, Cluster* cluster, Seconds timeout);

}  // namespace fusesim::kernels
