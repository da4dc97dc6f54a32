#pragma once

#include <cuda_runtime_api.h>

#include "fusesim/kernels/device/kernels.hpp"

// Our own device kernels. Each function queues one on a stream of the current GPU, and trusts its arguments.

namespace fusesim::kernels::cuda {

/// The stream that a kernel runs on, and the most thread blocks that it may use.
struct Launch {
  cudaStream_t stream = nullptr;
  int blocks = 1;
};

inline constexpr int most_terms = 72;

/// Terms may lie on peers, so this is also the copy by SMs, and the reduction of a one-shot transfer.
void launch_sum(Launch launch, std::span<const Matrix> terms, const Matrix& out);
void launch_residual_norm(Launch launch, const Norm& problem);
void launch_swiglu(Launch launch, const Matrix& gate, const Matrix& up, const Matrix& out);
void launch_quantise(Launch launch, const Matrix& input, const Matrix& out, const Scales& scales);
void launch_dequantise(Launch launch, const Operand& operand, const Matrix& out);
void launch_permute(Launch launch, const Matrix& input, const int32_t* sources, const Matrix& out);
void launch_gather(Launch launch, const Matrix& input, const RowList& list, const Matrix& out);
void launch_softmax(Launch launch, const Matrix& scores, float factor, int64_t visible, int64_t more_a_row,
                    const Matrix& out);
void launch_integer_gemm(Launch launch, const Matrix& input, const Operand& weight, const Matrix& out);

/// Occupies `launch.blocks` SMs for `nanoseconds`, which keeps out all other work that needs shared memory.
void launch_occupier(Launch launch, int64_t nanoseconds);

inline constexpr int most_peers = 8;
inline constexpr int most_all_reduce_blocks = 32;

/// An all-reduce in one kernel per rank. Each matrix is one row, whose length is a multiple of 8 x `ranks`.
struct AllReduce {
  int ranks = 0;
  Matrix inputs[most_peers];   // NOLINT(modernize-avoid-c-arrays): device code cannot call std::array's members.
  Matrix outputs[most_peers];  // NOLINT(modernize-avoid-c-arrays)
  /// Each rank's `flags_a_rank` words. They start at zero, and after that only the kernels write them.
  uint32_t* flags[most_peers];  // NOLINT(modernize-avoid-c-arrays)
};

inline constexpr int flags_a_rank = most_all_reduce_blocks * (most_peers + 1);

/// Call this on each GPU before any rank starts. CUDA would load the kernel at its first launch, and may then wait for
/// running kernels, which in turn wait for this one.
void load_all_reduce();

/// All ranks' kernels must run at once, with the same number of blocks. A kernel that waits for seconds traps.
void launch_all_reduce(Launch launch, const AllReduce& problem, int rank, bool two_shot);

}  // namespace fusesim::kernels::cuda
