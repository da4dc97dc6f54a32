#pragma once

#include "fusesim/kernels/device/executor.hpp"

namespace fusesim::kernels::cuda {

/// Each stream of the schedule is a CUDA stream, and rank r runs on GPU r modulo `gpus`, which must be connected.
/// Flags are events, and a timed run replays one graph. So a fused kernel runs as a GEMM for each span of its waves.
std::unique_ptr<Executor> make_cuda_executor(Programs programs, int gpus);

}  // namespace fusesim::kernels::cuda
