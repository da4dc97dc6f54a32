#pragma once

#include "fusesim/tests/kernels/emulator/streams.hpp"

namespace fusesim::emulator {

/// Checks a launch of `kernel`, and queues a grid whose threads each run `call`.
cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> call);

}  // namespace fusesim::emulator
