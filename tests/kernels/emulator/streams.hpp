#pragma once

#include <cuda_runtime_api.h>

#include "fusesim/tests/kernels/emulator/grid.hpp"

// Streams, events and graphs. Queued work runs only when the host waits for it, and then the streams take turns in a
// random order. So a result that depends on an order that nothing enforces comes out wrong.

namespace fusesim::emulator {

inline int current_gpu = 0;

/// Fails unless the stream is on the current GPU.
cudaError_t submit(cudaStream_t stream, Step step);

/// Runs all that is queued on every stream.
void finish_all();

}  // namespace fusesim::emulator
