// Two small GPUs that reach each other's memory, and the kernels that are loaded on them.

#include "fusesim/tests/kernels/emulator/gpus.hpp"

#include <map>
#include <string>

namespace fusesim::emulator {
namespace {

constexpr int gpus = 2;
constexpr int most_shared_bytes = 227 << 10;

struct LoadedKernel {
  size_t shared_bytes = 48 << 10;
};

/// CUDA loads a kernel when it is first used on a GPU, and that may wait for all running work. Here it always does.
LoadedKernel& loaded(const void* kernel) {
  static std::map<std::pair<int, const void*>, LoadedKernel> kernels;
  const auto [entry, is_new] = kernels.try_emplace({current_gpu, kernel});
  if (is_new) finish_all();
  return entry->second;
}

}  // namespace

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> call) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  if (grid.y * grid.z * block.y * block.z != 1) die("only grids and blocks of one dimension are emulated");
  if (grid.x == 0 || block.x == 0 || block.x > 1024) return cudaErrorInvalidConfiguration;
  if (config.dynamicSmemBytes > loaded(kernel).shared_bytes) return cudaErrorInvalidValue;
  return submit(config.stream, grid_of(grid.x, block.x, std::move(call)));
}

extern "C" {

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  *attributes = {.maxDynamicSharedSizeBytes = static_cast<int>(loaded(kernel).shared_bytes)};
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value > most_shared_bytes)
    return cudaErrorInvalidValue;
  loaded(kernel).shared_bytes = value;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = gpus;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_gpu;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= gpus) return cudaErrorInvalidDevice;
  current_gpu = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {.name = "emulated GPU"};
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  // With one SM, small matrices already need several rounds of a grid.
  static const std::map<cudaDeviceAttr, int> values{{cudaDevAttrMultiProcessorCount, 1},
                                                    {cudaDevAttrMaxSharedMemoryPerBlockOptin, most_shared_bytes},
                                                    {cudaDevAttrL2CacheSize, 1 << 20},
                                                    {cudaDevAttrComputeCapabilityMajor, 9},
                                                    {cudaDevAttrComputeCapabilityMinor, 0}};
  *value = values.at(attribute);
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  *can = device != peer ? 1 : 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  static std::map<std::pair<int, int>, int> calls;
  return ++calls[{current_gpu, peer}] == 1 ? cudaSuccess : cudaErrorPeerAccessAlreadyEnabled;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  static std::string text;
  text = "cudaError_t " + std::to_string(error);
  return text.c_str();
}

}  // extern "C"
}  // namespace fusesim::emulator
