#pragma once

#include <deque>

#include "fusesim/kernels/cuda/cuda_kernels.hpp"

namespace fusesim::kernels::cuda {

/// Ranks with one stream, one input and one output each, for collectives that are a single call on every rank.
class PeerGroup {
 public:
  /// Rank r is on GPU r modulo `gpus`. Inputs are random.
  PeerGroup(int ranks, int gpus, int64_t elements, DType dtype);

  int ranks() const { return static_cast<int>(streams_.size()); }
  CudaKernels& kernels(int rank) { return streams_[rank]; }
  /// The first `elements` of the rank's row.
  Matrix input(int rank, int64_t elements) const { return inputs_[rank].view.box({0, 1}, {0, elements}); }
  Matrix output(int rank, int64_t elements) const { return outputs_[rank].view.box({0, 1}, {0, elements}); }

  /// Queues our own all-reduce kernel on every rank. `elements` is a multiple of 8 x ranks.
  void all_reduce(int64_t elements, bool two_shot);

  void finish();

  /// The time of one call of `enqueue`, which queues work on all ranks. NCCL advises against a graph where one thread
  /// drives several GPUs, so the calls are queued behind a stall instead.
  Seconds time(const std::function<void()>& enqueue);

 private:
  std::deque<CudaKernels> streams_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<Tensor> flags_;
};

}  // namespace fusesim::kernels::cuda
