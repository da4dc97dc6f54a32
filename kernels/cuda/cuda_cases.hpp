#pragma once

#include "fusesim/kernels/cuda/cuda_kernels.hpp"
#include "fusesim/kernels/device/backend.hpp"

namespace fusesim::kernels::cuda {

/// The benchmarks of kernel launches, and of a GEMM on fewer SMs or beside a copy.
std::vector<Case> single_gpu_cases(Backend& backend, CudaKernels& kernels, Arena& arena, int gpus);

/// The benchmarks of peer copies, copies by SMs, our own all-reduces, and NCCL's collectives if the build has NCCL.
std::vector<Case> peer_cases(int gpus);

}  // namespace fusesim::kernels::cuda
