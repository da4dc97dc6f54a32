#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <vector>

#include "fusesim/base/units.hpp"

// Owners of the CUDA runtime's handles.

namespace fusesim::kernels::cuda {

/// Fails with a message that quotes `doing`, unless `status` is success.
void require(cudaError_t status, const char* doing);

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

using Event = Owned<cudaEvent_t>;

/// A CUDA stream that does not synchronise with the default stream.
class Queue {
 public:
  explicit Queue(int gpu);

  int gpu() const { return gpu_; }
  /// Returns the stream, and makes its GPU current, as every call that takes the stream needs.
  cudaStream_t use() const;

  Event new_event(bool timed = false) const;
  void record(const Event& event) const;
  void wait(const Event& event) const;
  /// Stalls the stream, so that the host can queue what follows without the GPU waiting for it.
  void hold(Seconds time) const;
  void finish() const;

 private:
  int gpu_;
  Owned<cudaStream_t> stream_;
};

/// Work that has been captured once, and can be replayed with no launches by the host.
class Graph {
 public:
  /// `enqueue` may use `lead` and `others`, and must not allocate.
  Graph(const Queue& lead, const std::vector<const Queue*>& others, const std::function<void()>& enqueue);

  /// Replays the graph between two events, and returns the time between them.
  Seconds replay() const;

 private:
  const Queue& lead_;
  Event start_;
  Event end_;
  Owned<cudaGraphExec_t> executable_;
};

Seconds elapsed(const Event& from, const Event& to);

int attribute(cudaDeviceAttr which, int gpu);

/// Fails with the reason if there is no GPU.
int count_gpus();

/// Enables peer access among the first `gpus` GPUs. Returns false if some pair does not support it.
bool connect_gpus(int gpus);

}  // namespace fusesim::kernels::cuda
