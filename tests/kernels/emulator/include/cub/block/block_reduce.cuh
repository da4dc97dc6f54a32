#pragma once

#include <cuda_runtime.h>

namespace cub {

/// It promises only what CUB does: thread 0 gets the result, and the storage is free again after a barrier.
template <typename Value, int Threads>
class BlockReduce {
 public:
  using TempStorage = Value[Threads];

  explicit BlockReduce(TempStorage& storage) : storage_(storage) {}

  template <typename Operation>
  Value Reduce(Value own, Operation operation) {
    if (blockDim.x != Threads) fusesim::emulator::die("a reduction was built for another size of block");
    storage_[threadIdx.x] = own;
    __syncthreads();
    if (threadIdx.x != 0) return NAN;
    for (int thread = 1; thread < Threads; ++thread) own = operation(own, storage_[thread]);
    return own;
  }

 private:
  TempStorage& storage_;
};

}  // namespace cub
