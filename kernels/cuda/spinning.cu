// Kernels that wait: for their peers, or for the clock.

#include <cuda/atomic>
#include <cuda/std/chrono>

#include "fusesim/kernels/cuda/elements.cuh"

namespace fusesim::kernels::cuda {
namespace {

using SharedFlag = ::cuda::atomic_ref<uint32_t, ::cuda::thread_scope_system>;

constexpr uint64_t patience_ns = 5'000'000'000;

/// On a GPU this clock is the register %globaltimer.
__device__ uint64_t now_ns() {
  namespace chrono = ::cuda::std::chrono;
  return chrono::duration_cast<chrono::nanoseconds>(chrono::system_clock::now().time_since_epoch()).count();
}

/// A barrier among the blocks with the same index on all ranks. Flags only count up, so a graph can be replayed.
__device__ void meet(const AllReduce& problem, int rank) {
  const auto slots_of = [&](int owner) { return problem.flags[owner] + blockIdx.x * (most_peers + 1); };
  uint32_t& meetings = slots_of(rank)[most_peers];
  const uint32_t number = meetings + 1;
  __syncthreads();
  if (const int peer = static_cast<int>(threadIdx.x); peer < problem.ranks) {
    SharedFlag(slots_of(peer)[rank]).store(number, ::cuda::memory_order_release);
    const uint64_t deadline = now_ns() + patience_ns;
    while (static_cast<int32_t>(SharedFlag(slots_of(rank)[peer]).load(::cuda::memory_order_acquire) - number) < 0) {
      if (now_ns() > deadline) __trap();
    }
  }
  if (threadIdx.x == 0) meetings = number;
  __syncthreads();
}

/// Sums the inputs in rank order, so that every rank gets the same bits.
__device__ Values sum_of_all(const AllReduce& problem, int64_t column) {
  // All loads go out before the first is used, or each peer would cost a round trip.
  Codes codes[most_peers];
#pragma unroll
  for (int peer = 0; peer < most_peers; ++peer) {
    if (peer < problem.ranks) codes[peer] = load_codes(problem.inputs[peer], 0, column);
  }
  Values total{};
#pragma unroll
  for (int peer = 0; peer < most_peers; ++peer) {
    if (peer < problem.ranks) total = add(total, decode_all(problem.inputs[0].dtype, codes[peer]));
  }
  return total;
}

__global__ void __launch_bounds__(threads)
    all_reduce_kernel(const __grid_constant__ AllReduce problem, int rank, bool two_shot) {
  const Matrix& out = problem.outputs[rank];
  const int64_t columns = two_shot ? out.columns / problem.ranks : out.columns;
  const int64_t first = two_shot ? rank * columns : 0;
  meet(problem, rank);
  for_each_group(1, columns,
                 [&](int64_t, int64_t column) { store(sum_of_all(problem, first + column), out, 0, first + column); });
  if (two_shot) {
    // Each thread fetches what the same thread of a peer has summed, so a barrier among these blocks is enough.
    meet(problem, rank);
    for_each_group(1, columns, [&](int64_t, int64_t column) {
      for (int step = 1; step < problem.ranks; ++step) {
        const int owner = (rank + step) % problem.ranks;
        const int64_t at = owner * columns + column;
        store_codes(load_codes(problem.outputs[owner], 0, at), out, 0, at);
      }
    });
  }
  // No rank may go on to change what another still reads.
  meet(problem, rank);
}

__global__ void occupier_kernel(int64_t nanoseconds) {
  for (const uint64_t end = now_ns() + nanoseconds; now_ns() < end;) __nanosleep(500);
}

}  // namespace

void load_all_reduce() {
  cudaFuncAttributes attributes{};
  require(cudaFuncGetAttributes(&attributes, all_reduce_kernel), "load a kernel");
}

void launch_all_reduce(Launch launch, const AllReduce& problem, int rank, bool two_shot) {
  enqueue(grid_for(launch, most_all_reduce_blocks, 1), all_reduce_kernel, problem, rank, two_shot);
}

void launch_occupier(Launch launch, int64_t nanoseconds) {
  int gpu = 0;
  require(cudaGetDevice(&gpu), "name the GPU");
  // A block that takes all of an SM's shared memory has that SM to itself.
  const int shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu);
  require(cudaFuncSetAttribute(occupier_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
          "size a kernel");
  enqueue({static_cast<unsigned>(launch.blocks), 32, static_cast<size_t>(shared_bytes), launch.stream}, occupier_kernel,
          nanoseconds);
}

}  // namespace fusesim::kernels::cuda
