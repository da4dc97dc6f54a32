#pragma once

// What nvcc builds in, for the host's compiler. The toolkit's headers already define __device__ and __global__ away.

#include <bit>
#include <cmath>

#include "fusesim/tests/kernels/emulator/gpus.hpp"

static constexpr const uint3& threadIdx = fusesim::emulator::here.thread;
static constexpr const uint3& blockIdx = fusesim::emulator::here.block;
static constexpr const uint3& blockDim = fusesim::emulator::here.block_size;
static constexpr const uint3& gridDim = fusesim::emulator::here.grid_size;

// Blocks can share these variables, since one gives way to another only where it reads the clock.
#undef __shared__
#define __shared__ static
#define __launch_bounds__(threads)
#define __noinline__

using std::isnan;

inline void __syncthreads() { fusesim::emulator::wait_for_block(); }
inline void __nanosleep(unsigned /*nanoseconds*/) {}
[[noreturn]] inline void __trap() { fusesim::emulator::die("a kernel has trapped"); }

inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }

inline int atomicMax(int* address, int value) {
  const int old = *address;
  if (value > old) *address = value;
  return old;
}

template <typename... Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Parameters... arguments) {
  return fusesim::emulator::launch(*config, reinterpret_cast<const void*>(kernel), [=] { kernel(arguments...); });
}

template <typename... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute attribute, int value) {
  return cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), attribute, value);
}

template <typename... Parameters>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (*kernel)(Parameters...)) {
  return cudaFuncGetAttributes(attributes, reinterpret_cast<const void*>(kernel));
}
