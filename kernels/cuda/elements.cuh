#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include "fusesim/kernels/cuda/launches.hpp"
#include "fusesim/kernels/cuda/runtime.hpp"

// Loads and stores of every dtype, eight elements at a time. The dtype is the same for all threads, so branching on it
// costs little beside the memory's time.

namespace fusesim::kernels::cuda {

constexpr int threads = 512;
constexpr int width = 8;

struct Codes {
  uint32_t of[width];
};

struct Values {
  float of[width];
};

template <typename Word>
struct alignas(sizeof(Word) == 1 ? 8 : 16) Words {
  Word of[width];
};

__device__ inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

template <typename Word>
__device__ inline bool is_whole_and_aligned(const std::byte* at, int64_t count) {
  return count >= width && reinterpret_cast<uintptr_t>(at) % alignof(Words<Word>) == 0;
}

template <typename Word>
__device__ inline Codes load_words(const std::byte* from, int64_t count) {
  Codes codes;
  if (is_whole_and_aligned<Word>(from, count)) {
    const Words<Word> words = *reinterpret_cast<const Words<Word>*>(from);
#pragma unroll
    for (int i = 0; i < width; ++i) codes.of[i] = words.of[i];
  } else {
#pragma unroll
    for (int i = 0; i < width; ++i) codes.of[i] = i < count ? reinterpret_cast<const Word*>(from)[i] : 0;
  }
  return codes;
}

template <typename Word>
__device__ inline void store_words(const Codes& codes, std::byte* to, int64_t count) {
  Words<Word> words;
#pragma unroll
  for (int i = 0; i < width; ++i) words.of[i] = static_cast<Word>(codes.of[i]);
  if (is_whole_and_aligned<Word>(to, count)) {
    *reinterpret_cast<Words<Word>*>(to) = words;
    return;
  }
#pragma unroll
  for (int i = 0; i < width; ++i) {
    if (i < count) reinterpret_cast<Word*>(to)[i] = words.of[i];
  }
}

/// These load and store eight elements from `column` on. Elements past the row's end load as zero, and are not stored.
__device__ inline Codes load_codes(const Matrix& matrix, int64_t row, int64_t column) {
  const std::byte* from = matrix.at(row, column);
  const int64_t count = matrix.columns - column;
  if (bytes_of(matrix.dtype) == 1) return load_words<uint8_t>(from, count);
  return bytes_of(matrix.dtype) == 2 ? load_words<uint16_t>(from, count) : load_words<uint32_t>(from, count);
}

__device__ inline void store_codes(const Codes& codes, const Matrix& matrix, int64_t row, int64_t column) {
  std::byte* to = matrix.at(row, column);
  const int64_t count = matrix.columns - column;
  if (bytes_of(matrix.dtype) == 1) return store_words<uint8_t>(codes, to, count);
  bytes_of(matrix.dtype) == 2 ? store_words<uint16_t>(codes, to, count) : store_words<uint32_t>(codes, to, count);
}

// Formats that the hardware lacks go through the plain code, out of line so that kernels stay small.
static __device__ __noinline__ float decode_rare(DType dtype, uint32_t code) { return decode(dtype, code); }
static __device__ __noinline__ uint32_t encode_rare(DType dtype, float value) { return encode(dtype, value); }

__device__ inline float decode_one(DType dtype, uint32_t code) {
  if (dtype == DType::bf16) return __uint_as_float(code << 16);
  if (dtype == DType::fp32) return __uint_as_float(code);
  if (dtype == DType::fp16) return __half2float(__ushort_as_half(static_cast<unsigned short>(code)));
  return decode_rare(dtype, code);
}

__device__ inline uint32_t encode_one(DType dtype, float value) {
  if (dtype == DType::bf16) return __bfloat16_as_ushort(__float2bfloat16_rn(value));
  if (dtype == DType::fp32) return __float_as_uint(value);
  if (dtype == DType::fp16) return __half_as_ushort(__float2half_rn(value));
  if (dtype == DType::fp8 && !isnan(value)) return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
  return encode_rare(dtype, value);
}

__device__ inline Values decode_all(DType dtype, const Codes& codes) {
  Values values;
#pragma unroll
  for (int i = 0; i < width; ++i) values.of[i] = decode_one(dtype, codes.of[i]);
  return values;
}

__device__ inline Values load(const Matrix& matrix, int64_t row, int64_t column) {
  return decode_all(matrix.dtype, load_codes(matrix, row, column));
}

__device__ inline void store(const Values& values, const Matrix& matrix, int64_t row, int64_t column) {
  Codes codes;
#pragma unroll
  for (int i = 0; i < width; ++i) codes.of[i] = encode_one(matrix.dtype, values.of[i]);
  store_codes(codes, matrix, row, column);
}

template <typename Operation>
__device__ inline Values combine(const Values& a, const Values& b, Operation operation) {
  Values result;
#pragma unroll
  for (int i = 0; i < width; ++i) result.of[i] = operation(a.of[i], b.of[i]);
  return result;
}

__device__ inline Values add(const Values& a, const Values& b) {
  return combine(a, b, [](float x, float y) { return x + y; });
}

__device__ inline Values times(const Values& a, float factor) {
  return combine(a, a, [factor](float x, float) { return x * factor; });
}

/// Calls `body(row, column)` for every group of elements, spread over the whole grid.
template <typename Body>
__device__ inline void for_each_group(int64_t rows, int64_t columns, Body body) {
  const int64_t across = (columns + width - 1) / width;
  const int64_t step = static_cast<int64_t>(gridDim.x) * blockDim.x;
  for (int64_t group = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x; group < rows * across;
       group += step) {
    const int64_t row = rows == 1 ? 0 : group / across;
    body(row, (group - row * across) * width);
  }
}

/// A grid for `pieces` of work at `each` per block, capped at the launch's limit.
inline cudaLaunchConfig_t grid_for(Launch launch, int64_t pieces, int64_t each) {
  const auto blocks = static_cast<unsigned>(std::clamp<int64_t>(divide_up(pieces, each), 1, launch.blocks));
  return {.gridDim = blocks, .blockDim = threads, .stream = launch.stream};
}

inline cudaLaunchConfig_t grid_for(Launch launch, const Matrix& out) {
  return grid_for(launch, out.rows * divide_up(out.columns, width), threads);
}

/// Queues a kernel. Unlike <<<...>>>, this is plain C++, and its status is not some earlier call's error.
template <typename... Parameters>
void enqueue(const cudaLaunchConfig_t& config, void (*kernel)(Parameters...),
             std::type_identity_t<Parameters>... arguments) {
  require(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

}  // namespace fusesim::kernels::cuda
