#pragma once

#include "fusesim/kernels/cuda/cuda_kernels.hpp"
#include "fusesim/kernels/device/backend.hpp"

namespace fusesim::kernels::cuda {

/// Launches, and a GEMM on fewer SMs or beside a copy.
std::vector<Case> single_gpu_cases(Backend& backend, CudaKernels& kernels, Arena& arena, int gpus);

/// Peer copies, copies by SMs, our own all-reduces, and NCCL's collectives if the build has NCCL.
std::vector<Case> peer_cases(int gpus);

}  // namespace fusesim::kernels::cuda
