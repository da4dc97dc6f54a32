// Device memory, with guards around each allocation.

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "fusesim/tests/kernels/emulator/streams.hpp"

namespace fusesim::emulator {
namespace {

constexpr size_t page = 4096;
constexpr unsigned char guard_byte = 0xa5;

/// The data ends less than 16 bytes before a page that faults. All other bytes around it hold `guard_byte`.
struct Allocation {
  unsigned char* mapping;
  unsigned char* last_page;
  size_t bytes;
};

std::map<void*, Allocation> allocations;

size_t rounded_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

bool is_untouched(const unsigned char* begin, const unsigned char* end) {
  return begin == end || (*begin == guard_byte && std::memcmp(begin, begin + 1, end - begin - 1) == 0);
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t size) {
  constexpr size_t least_guard = 256;
  const size_t usable = rounded_up(size + least_guard, page);
  void* mapped = mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return cudaErrorMemoryAllocation;
  auto* mapping = static_cast<unsigned char*>(mapped);
  unsigned char* last_page = mapping + usable;
  if (mprotect(last_page, page, PROT_NONE) != 0) return cudaErrorMemoryAllocation;
  unsigned char* data = last_page - rounded_up(size, 16);
  std::memset(mapping, guard_byte, data - mapping);
  std::memset(data + size, guard_byte, last_page - data - size);
  // New memory reads as NaN. Libraries' large workspaces are never touched, so they are spared.
  if (size < (1U << 20U)) std::memset(data, 0xff, size);
  allocations[data] = {mapping, last_page, size};
  *pointer = data;
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  finish_all();
  const auto found = allocations.extract(pointer);
  if (!found) die("memory is freed that was not allocated");
  const auto [mapping, last_page, bytes] = found.mapped();
  const auto* data = static_cast<unsigned char*>(pointer);
  if (!is_untouched(mapping, data) || !is_untouched(data + bytes, last_page))
    die("something has written outside an allocation");
  munmap(mapping, last_page + page - mapping);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** pointer, size_t size) { return cudaMalloc(pointer, size); }

cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t count, cudaStream_t stream) {
  return submit(stream, [=] {
    std::memset(pointer, value, count);
    return true;
  });
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  if (width > std::min(to_pitch, from_pitch)) return cudaErrorInvalidPitchValue;
  return submit(stream, [=] {
    for (size_t row = 0; row < height; ++row)
      std::memcpy(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch, width);
    return true;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t count, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, count, from, count, count, 1, kind, stream);
}

}  // extern "C"
}  // namespace fusesim::emulator
