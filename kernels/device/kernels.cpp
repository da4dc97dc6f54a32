#include "fusesim/kernels/device/kernels.hpp"

#include <numeric>

#include "fusesim/base/error.hpp"

namespace fusesim::kernels {

Tensor Kernels::tensor(int64_t rows, int64_t columns, DType dtype) {
  Memory memory = allocate(rows * columns * bytes_of(dtype));
  const Matrix view = packed(memory.get(), rows, columns, dtype);
  return {std::move(memory), view};
}

Tensor Kernels::upload(const Matrix& packed_on_host) {
  Tensor result = tensor(packed_on_host.rows, packed_on_host.columns, packed_on_host.dtype);
  copy_and_wait(packed_on_host.data, result.view.data, result.view.bytes());
  return result;
}

Tensor Kernels::download(const Matrix& packed_on_device) {
  Tensor result = host_tensor(packed_on_device.rows, packed_on_device.columns, packed_on_device.dtype);
  copy_and_wait(packed_on_device.data, result.view.data, result.view.bytes());
  return result;
}

Matrix Kernels::workspace(Slot slot, int64_t rows, int64_t columns, DType dtype) {
  auto& [memory, size] = workspaces_.at(static_cast<size_t>(slot));
  if (const size_t needed = rows * columns * bytes_of(dtype); needed > size || !memory) {
    memory = allocate(needed);
    size = needed;
  }
  return packed(memory.get(), rows, columns, dtype);
}

void Kernels::grouped_gemm(const Operand& input, const Operand& weights, std::span<const int64_t> group_rows,
                           const Matrix& out) {
  const int64_t rows = std::accumulate(group_rows.begin(), group_rows.end(), int64_t{0});
  const bool negative = std::ranges::any_of(group_rows, [](int64_t size) { return size < 0; });
  if (negative || rows != input.values.rows || rows != out.rows ||
      weights.values.rows != std::ssize(group_rows) * out.columns) {
    fail("grouped GEMM: {} groups of {} rows in all do not fit {} rows of input and {} of weights", group_rows.size(),
         rows, input.values.rows, weights.values.rows);
  }
  Range input_rows;
  Range weight_rows{0, out.columns};
  for (const int64_t size : group_rows) {
    input_rows = {input_rows.end, input_rows.end + size};
    gemm(input.with_rows(input_rows), weights.with_rows(weight_rows), out.with_rows(input_rows));
    weight_rows = weight_rows.shifted(out.columns);
  }
}

void Kernels::batched_gemm(const Operand& input, const Operand& weights, int64_t batch, const Matrix& out) {
  if (batch < 1) fail("batched GEMM: a batch of {}", batch);
  grouped_gemm(input, weights, std::vector(batch, out.rows / batch), out);
}

void Kernels::attention(const HeadsProblem& problem) {
  const auto& [queries, keys, values, out, heads, key_heads, causal] = problem;
  if (key_heads < 1 || heads < 1 || heads % key_heads != 0 || queries.rows % heads != 0 || keys.rows % key_heads != 0 ||
      values.rows != keys.rows || out.rows != queries.rows || keys.empty()) {
    fail("attention: the rows do not divide into {} heads and {} key heads", heads, key_heads);
  }
  const int64_t positions = queries.rows / heads;
  const int64_t key_positions = keys.rows / key_heads;
  if (causal && positions > key_positions)
    fail("attention: {} causal queries need as many keys, not {}", positions, key_positions);

  // A block is small enough for its scores to stay in the cache, and for causal attention to skip most masked keys.
  constexpr int64_t block = 256;
  const DType dtype = working_dtype(queries.dtype);
  const float factor = 1 / std::sqrt(static_cast<float>(queries.columns));
  const Matrix head_keys = workspace(Slot::keys, key_positions, keys.columns, dtype);
  const Matrix head_values = workspace(Slot::values, key_positions, values.columns, dtype);
  const Matrix all_scores = workspace(Slot::scores, block, key_positions, DType::fp32);
  const Matrix all_probabilities = workspace(Slot::probabilities, block, key_positions, dtype);
  for (int head = 0; head < heads; ++head) {
    if (const int group = heads / key_heads; head % group == 0) {
      const Range rows = Range{0, keys.rows}.part(head / group, key_heads);
      convert(keys.with_rows(rows), head_keys);
      convert(values.with_rows(rows), head_values);
    }
    for (int64_t first = 0; first < positions; first += block) {
      const int64_t count = std::min(block, positions - first);
      const Range rows = Range{first, first + count}.shifted(head * positions);
      const Range seen{0, causal ? key_positions - positions + first + count : key_positions};
      const Matrix scores = all_scores.box({0, count}, seen);
      const Matrix probabilities = all_probabilities.box({0, count}, seen);
      gemm({queries.with_rows(rows)}, {head_keys.with_rows(seen)}, scores);
      softmax(scores, factor, causal ? seen.end - count + 1 : seen.end, causal ? 1 : 0, probabilities);
      gemm({probabilities}, {.values = head_values.with_rows(seen), .transposed = true}, out.with_rows(rows));
    }
  }
}

bool is_exact_in_integers(const Operand& input, const Operand& weight, const Matrix& out) {
  const auto is_whole = [](const Operand& operand) {
    return is_integer(operand.values.dtype) && operand.scales.values == nullptr;
  };
  return out.dtype == DType::int32 && is_whole(input) && is_whole(weight);
}

void require_valid(const Operand& input, const Operand& weight, const Matrix& out) {
  const Matrix& a = input.values;
  const Matrix& w = weight.values;
  if (input.transposed || a.rows != out.rows || (weight.transposed ? w.columns : w.rows) != out.columns ||
      (weight.transposed ? w.rows : w.columns) != a.columns) {
    fail("GEMM: {} x {} by {} x {} does not give {} x {}", a.rows, a.columns, w.rows, w.columns, out.rows, out.columns);
  }
}

void require_same_shape(std::span<const Matrix> inputs, const Matrix& out) {
  for (const Matrix& input : inputs) {
    if (input.rows != out.rows || input.columns != out.columns) {
      fail("a kernel's input is {} x {}, and its output {} x {}", input.rows, input.columns, out.rows, out.columns);
    }
  }
}

void require_same_wide_float(std::span<const Matrix> inputs, const Matrix& out) {
  require_same_shape(inputs, out);
  for (const Matrix& input : inputs) {
    if (input.dtype != out.dtype || !is_wide_float(out.dtype)) {
      fail("this kernel takes fp32, fp16 or bf16 throughout, not {} and {}", name_of(input.dtype), name_of(out.dtype));
    }
  }
}

void require_valid(const Norm& problem) {
  require_same_wide_float(std::array{problem.input, problem.residual, problem.residual_out}, problem.out);
  require_same_wide_float({&problem.weight, 1}, problem.out.with_rows({0, 1}));
}

void require_same_rows(const Matrix& input, const Matrix& out) {
  if (input.columns != out.columns || input.dtype != out.dtype) {
    fail("rows of {} {} do not fit rows of {} {}", input.columns, name_of(input.dtype), out.columns,
         name_of(out.dtype));
  }
}

void require_quantisable(const Matrix& input, const Matrix& out, const Scales& scales) {
  require_same_shape({&input, 1}, out);
  if (!is_wide_float(input.dtype) || size_of(out.dtype) != 1) {
    fail("quantising goes from fp32, fp16 or bf16 to 8 bits, not from {} to {}", name_of(input.dtype),
         name_of(out.dtype));
  }
  if (scales.values == nullptr || scales.block_rows < 1 || scales.block_columns < 1)
    fail("quantising needs room for its scales");
}

}  // namespace fusesim::kernels
