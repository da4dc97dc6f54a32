// Kernels that work on each element, or on each row, of their operands.

#include <cub/block/block_reduce.cuh>

#include "fusesim/kernels/cuda/elements.cuh"

namespace fusesim::kernels::cuda {
namespace {

struct Terms {
  Matrix of[most_terms];
  int count;
};

/// Reduces over the thread block. Every thread gets the result.
template <typename Operation>
__device__ float over_block(float own, Operation operation) {
  using Reduce = cub::BlockReduce<float, threads>;
  __shared__ typename Reduce::TempStorage storage;
  __shared__ float shared;
  const float result = Reduce(storage).Reduce(own, operation);
  if (threadIdx.x == 0) shared = result;
  __syncthreads();
  own = shared;
  __syncthreads();
  return own;
}

__device__ float sum_over_block(float own) {
  return over_block(own, [](float a, float b) { return a + b; });
}

__device__ float max_over_block(float own) {
  return over_block(own, [](float a, float b) { return fmaxf(a, b); });
}

/// `in_codes` is set for a copy, a clear or a sum of integers, which all work on the raw bits.
__global__ void __launch_bounds__(threads) sum_kernel(const __grid_constant__ Terms terms, Matrix out, bool in_codes) {
  for_each_group(out.rows, out.columns, [&](int64_t row, int64_t column) {
    if (in_codes) {
      Codes total{};
      for (int term = 0; term < terms.count; ++term) {
        const Codes codes = load_codes(terms.of[term], row, column);
#pragma unroll
        for (int i = 0; i < width; ++i) total.of[i] += codes.of[i];
      }
      return store_codes(total, out, row, column);
    }
    Values total = load(terms.of[0], row, column);
    for (int term = 1; term < terms.count; ++term) total = add(total, load(terms.of[term], row, column));
    store(total, out, row, column);
  });
}

/// A peer's memory is microseconds away, so a few SMs saturate a link only with many loads in flight.
__global__ void __launch_bounds__(threads) copy_kernel(const uint4* from, uint4* to, int64_t count) {
  constexpr int at_once = 8;
  const int64_t step = static_cast<int64_t>(gridDim.x) * threads;
  for (int64_t first = static_cast<int64_t>(blockIdx.x) * threads + threadIdx.x; first < count;
       first += at_once * step) {
    uint4 words[at_once];
#pragma unroll
    for (int i = 0; i < at_once; ++i) {
      if (first + i * step < count) words[i] = from[first + i * step];
    }
#pragma unroll
    for (int i = 0; i < at_once; ++i) {
      if (first + i * step < count) to[first + i * step] = words[i];
    }
  }
}

bool is_whole_vectors(const Matrix& matrix) {
  const bool has_no_gaps = matrix.rows == 1 || matrix.stride == matrix.columns;
  return has_no_gaps && (reinterpret_cast<uintptr_t>(matrix.data) | matrix.bytes()) % sizeof(uint4) == 0;
}

__global__ void __launch_bounds__(threads) norm_kernel(Norm problem) {
  const int64_t columns = problem.out.columns;
  for (int64_t row = blockIdx.x; row < problem.out.rows; row += gridDim.x) {
    // The second pass finds the row in the cache. Nothing is stored before it, so outputs may be inputs.
    const auto sum_at = [&](int64_t column) {
      return add(load(problem.input, row, column), load(problem.residual, row, column));
    };
    float squares = 0;
    for (int64_t column = threadIdx.x * width; column < columns; column += threads * width) {
      const Values sum = sum_at(column);
#pragma unroll
      for (int i = 0; i < width; ++i) squares += sum.of[i] * sum.of[i];
    }
    const float factor = 1 / sqrtf(sum_over_block(squares) / static_cast<float>(columns) + problem.epsilon);
    for (int64_t column = threadIdx.x * width; column < columns; column += threads * width) {
      const Values sum = sum_at(column);
      store(sum, problem.residual_out, row, column);
      const auto normed = [factor](float z, float weight) { return z * factor * weight; };
      store(combine(sum, load(problem.weight, 0, column), normed), problem.out, row, column);
    }
  }
}

__global__ void __launch_bounds__(threads) swiglu_kernel(Matrix gate, Matrix up, Matrix out) {
  for_each_group(out.rows, out.columns, [&](int64_t row, int64_t column) {
    const auto gated = [](float x, float y) { return x * y / (1 + expf(-x)); };
    store(combine(load(gate, row, column), load(up, row, column), gated), out, row, column);
  });
}

/// Calls `body(piece, row, column, scale)` for each group of elements, where `piece` ends with the group's block.
template <typename Body>
__device__ void for_each_group_of_blocks(const Matrix& matrix, const Scales& scales, int64_t first_row, Body body) {
  const int64_t across = (matrix.columns + scales.block_columns - 1) / scales.block_columns;
  const int64_t block_columns = least(scales.block_columns, matrix.columns);
  for_each_group(matrix.rows * across, block_columns, [&](int64_t strip, int64_t offset) {
    const int64_t row = strip / across;
    const int64_t left = (strip - row * across) * block_columns;
    Matrix piece = matrix;
    piece.columns = least(left + block_columns, matrix.columns);
    if (left + offset >= piece.columns) return;
    body(piece, row, left + offset, scales.values + scales.index(first_row + row, left, matrix.columns));
  });
}

/// Non-negative floats order like their bits, so an integer atomicMax finds the largest magnitude.
__global__ void __launch_bounds__(threads) largest_kernel(Matrix input, Scales scales, bool has_one_scale) {
  const auto offer = [](float* scale, float size) { atomicMax(reinterpret_cast<int*>(scale), __float_as_int(size)); };
  float largest = 0;
  for_each_group_of_blocks(input, scales, 0, [&](const Matrix& piece, int64_t row, int64_t column, float* scale) {
    const Values values = load(piece, row, column);
    if (!has_one_scale) largest = 0;
#pragma unroll
    for (int i = 0; i < width; ++i) largest = fmaxf(largest, fabsf(values.of[i]));
    if (!has_one_scale) offer(scale, largest);
  });
  // With one scale, the block reduces first, or all its threads would contend for the same word.
  if (!has_one_scale) return;
  largest = max_over_block(largest);
  if (threadIdx.x == 0) offer(scales.values, largest);
}

__global__ void __launch_bounds__(threads) scales_kernel(float* scales, int64_t count, float largest_code) {
  for (int64_t at = static_cast<int64_t>(blockIdx.x) * threads + threadIdx.x; at < count; at += gridDim.x * threads) {
    scales[at] = scale_for(scales[at], largest_code);
  }
}

__global__ void __launch_bounds__(threads)
    scaling_kernel(Matrix input, Matrix out, Scales scales, int64_t first_row, bool divides) {
  for_each_group_of_blocks(input, scales, first_row,
                           [&](const Matrix& piece, int64_t row, int64_t column, const float* scale) {
                             Matrix target = out;
                             target.columns = piece.columns;
                             store(times(load(piece, row, column), divides ? 1 / *scale : *scale), target, row, column);
                           });
}

__global__ void __launch_bounds__(threads) permute_kernel(Matrix input, const int32_t* sources, Matrix out) {
  for_each_group(out.rows, out.columns, [&](int64_t row, int64_t column) {
    if (sources[row] < 0 || sources[row] >= input.rows) __trap();
    store_codes(load_codes(input, sources[row], column), out, row, column);
  });
}

__global__ void __launch_bounds__(threads) gather_kernel(Matrix input, RowList list, Matrix out) {
  const bool copies = list.width == 1 && list.factors == nullptr && input.dtype == out.dtype;
  for_each_group(out.rows, out.columns, [&](int64_t row, int64_t column) {
    Values total{};
    for (int64_t at = row * list.width; at < (row + 1) * list.width; ++at) {
      const int64_t source = list.rows[at];
      if (source >= input.rows) __trap();
      if (source < 0) continue;
      if (copies) return store_codes(load_codes(input, source, column), out, row, column);
      total = add(total, times(load(input, source, column), list.factors != nullptr ? list.factors[at] : 1));
    }
    store(total, out, row, column);
  });
}

__global__ void __launch_bounds__(threads)
    softmax_kernel(Matrix scores, float factor, int64_t visible, int64_t more_a_row, Matrix out) {
  for (int64_t row = blockIdx.x; row < out.rows; row += gridDim.x) {
    const auto* own = reinterpret_cast<const float*>(scores.at(row));
    const int64_t seen = visible + row * more_a_row;
    float largest = -INFINITY;
    for (int64_t column = threadIdx.x; column < seen; column += threads) largest = fmaxf(largest, own[column]);
    largest = max_over_block(largest);
    float total = 0;
    for (int64_t column = threadIdx.x; column < seen; column += threads)
      total += expf((own[column] - largest) * factor);
    total = sum_over_block(total);
    for (int64_t column = threadIdx.x * width; column < out.columns; column += threads * width) {
      Values weights;
#pragma unroll
      for (int i = 0; i < width; ++i)
        weights.of[i] = column + i < seen ? expf((own[column + i] - largest) * factor) / total : 0;
      store(weights, out, row, column);
    }
  }
}

__device__ uint32_t word_at(const Matrix& matrix, int64_t row, int64_t column) {
  const std::byte* at = matrix.at(row, column);
  return matrix.dtype == DType::int8 ? *reinterpret_cast<const int8_t*>(at) : *reinterpret_cast<const int32_t*>(at);
}

/// A naive integer GEMM, written for exact results and not for speed.
__global__ void __launch_bounds__(threads)
    integer_gemm_kernel(Matrix input, Matrix weight, bool transposed, Matrix out) {
  for_each_group(out.rows, out.columns, [&](int64_t row, int64_t first) {
    for (int64_t column = first; column < least(first + width, out.columns); ++column) {
      uint32_t total = 0;
      for (int64_t at = 0; at < input.columns; ++at) {
        total += word_at(input, row, at) * (transposed ? word_at(weight, at, column) : word_at(weight, column, at));
      }
      *reinterpret_cast<uint32_t*>(out.at(row, column)) = total;
    }
  });
}

}  // namespace

void launch_sum(Launch launch, std::span<const Matrix> terms, const Matrix& out) {
  if (terms.size() == 1 && terms[0].dtype == out.dtype && is_whole_vectors(terms[0]) && is_whole_vectors(out)) {
    const auto count = static_cast<int64_t>(out.bytes() / sizeof(uint4));
    return enqueue(grid_for(launch, count, threads), copy_kernel, reinterpret_cast<const uint4*>(terms[0].data),
                   reinterpret_cast<uint4*>(out.data), count);
  }
  Terms packed_terms{.count = static_cast<int>(terms.size())};
  bool one_dtype = true;
  for (size_t index = 0; index < terms.size(); ++index) {
    packed_terms.of[index] = terms[index];
    one_dtype = one_dtype && terms[index].dtype == out.dtype;
  }
  const bool in_codes = one_dtype && (terms.size() <= 1 || is_integer(out.dtype));
  enqueue(grid_for(launch, out), sum_kernel, packed_terms, out, in_codes);
}

void launch_residual_norm(Launch launch, const Norm& problem) {
  enqueue(grid_for(launch, problem.out.rows, 1), norm_kernel, problem);
}

void launch_swiglu(Launch launch, const Matrix& gate, const Matrix& up, const Matrix& out) {
  enqueue(grid_for(launch, out), swiglu_kernel, gate, up, out);
}

void launch_quantise(Launch launch, const Matrix& input, const Matrix& out, const Scales& scales) {
  const int64_t count = divide_up(out.rows, scales.block_rows) * divide_up(out.columns, scales.block_columns);
  require(cudaMemsetAsync(scales.values, 0, count * sizeof(float), launch.stream), "clear the scales");
  enqueue(grid_for(launch, out), largest_kernel, input, scales, count == 1);
  enqueue(grid_for(launch, count, threads), scales_kernel, scales.values, count, largest_value(out.dtype));
  enqueue(grid_for(launch, out), scaling_kernel, input, out, scales, 0, true);
}

void launch_dequantise(Launch launch, const Operand& operand, const Matrix& out) {
  enqueue(grid_for(launch, out), scaling_kernel, operand.values, out, operand.scales, operand.first_row, false);
}

void launch_permute(Launch launch, const Matrix& input, const int32_t* sources, const Matrix& out) {
  enqueue(grid_for(launch, out), permute_kernel, input, sources, out);
}

void launch_gather(Launch launch, const Matrix& input, const RowList& list, const Matrix& out) {
  enqueue(grid_for(launch, out), gather_kernel, input, list, out);
}

void launch_softmax(Launch launch, const Matrix& scores, float factor, int64_t visible, int64_t more_a_row,
                    const Matrix& out) {
  enqueue(grid_for(launch, out.rows, 1), softmax_kernel, scores, factor, visible, more_a_row, out);
}

void launch_integer_gemm(Launch launch, const Matrix& input, const Operand& weight, const Matrix& out) {
  enqueue(grid_for(launch, out), integer_gemm_kernel, input, weight.values, weight.transposed, out);
}

}  // namespace fusesim::kernels::cuda
