#include "fusesim/kernels/cpu/cpu_kernels.hpp"

#include <cblas.h>

#include <mutex>

#include "fusesim/base/error.hpp"
#include "fusesim/kernels/cpu/vector_kernels.hpp"

namespace fusesim::kernels {
namespace {

int stride_of(const Matrix& matrix) { return static_cast<int>(std::max(matrix.stride, matrix.columns)); }

size_t row_bytes(const Matrix& matrix) { return matrix.columns * bytes_of(matrix.dtype); }

/// No BLAS multiplies integers, and a float would round them.
void integer_gemm(const Matrix& input, const Operand& weight, const Matrix& out) {
  const auto words = [](const Matrix& matrix, bool transposed) {
    std::vector<uint32_t> all(matrix.rows * matrix.columns);
    for (int64_t row = 0; row < matrix.rows; ++row) {
      for (int64_t column = 0; column < matrix.columns; ++column) {
        all[transposed ? column * matrix.rows + row : row * matrix.columns + column] =
            static_cast<uint32_t>(static_cast<int32_t>(value_at(matrix, row, column)));
      }
    }
    return all;
  };
  const std::vector<uint32_t> left = words(input, false);
  const std::vector<uint32_t> right = words(weight.values, weight.transposed);
  const int64_t depth = input.columns;
  for (int64_t row = 0; row < out.rows; ++row) {
    for (int64_t column = 0; column < out.columns; ++column) {
      uint32_t total = 0;
      for (int64_t at = 0; at < depth; ++at) total += left[row * depth + at] * right[column * depth + at];
      set_code(out, row, column, total);
    }
  }
}

/// A scalar sum, for the dtypes that only test cases use.
void plain_integer_sum(std::span<const Matrix> terms, const Matrix& out) {
  for (int64_t row = 0; row < out.rows; ++row) {
    for (int64_t column = 0; column < out.columns; ++column) {
      uint64_t total = 0;
      for (const Matrix& term : terms) total += static_cast<uint64_t>(integer_at(term, row, column));
      set_integer(out, row, column, total);
    }
  }
}

}  // namespace

CpuKernels::CpuKernels() {
  static std::once_flag first;
  std::call_once(first, [] {
    set_gemm_threads(1);
    // Highway picks its instruction set at the first call, which two threads must not make at once.
    vectorised::instruction_set();
  });
}

void CpuKernels::set_gemm_threads(int threads) { openblas_set_num_threads(threads); }

std::string CpuKernels::describe() {
  return fmt::format("{}, {}", openblas_get_config(), vectorised::instruction_set());
}

void CpuKernels::copy_and_wait(const void* from, void* to, size_t bytes) { std::memcpy(to, from, bytes); }

Matrix CpuKernels::in_fp32(const Operand& operand, Slot slot) {
  const Matrix& values = operand.values;
  if (values.dtype == DType::fp32 && operand.scales.values == nullptr) return values;
  const Matrix converted = workspace(slot, values.rows, values.columns, DType::fp32);
  if (operand.scales.values == nullptr) {
    convert(values, converted);
  } else {
    vectorised::dequantise(operand, converted);
  }
  return converted;
}

void CpuKernels::gemm(const Operand& input, const Operand& weight, const Matrix& out) {
  require_valid(input, weight, out);
  if (out.empty()) return;
  if (input.values.columns == 0) return sum({}, out);
  if (is_exact_in_integers(input, weight, out)) return integer_gemm(input.values, weight, out);

  const Matrix left = in_fp32(input, Slot::input);
  const Matrix right = in_fp32(weight, Slot::weight);
  const Matrix product = out.dtype == DType::fp32 ? out : workspace(Slot::product, out.rows, out.columns, DType::fp32);
  cblas_sgemm(CblasRowMajor, CblasNoTrans, weight.transposed ? CblasNoTrans : CblasTrans, static_cast<int>(out.rows),
              static_cast<int>(out.columns), static_cast<int>(left.columns), 1, floats_of(left), stride_of(left),
              floats_of(right), stride_of(right), 0, floats_of(product), stride_of(product));
  if (out.dtype != DType::fp32) convert(product, out);
}

void CpuKernels::sum(std::span<const Matrix> terms, const Matrix& out) {
  require_same_shape(terms, out);
  if (out.empty()) return;
  if (terms.size() > 1 || (terms.size() == 1 && terms[0].dtype != out.dtype))
    return is_only_moved(out.dtype) ? plain_integer_sum(terms, out) : vectorised::sum(terms, out);
  if (!terms.empty() && terms[0].data == out.data) return;
  for (int64_t row = 0; row < out.rows; ++row) {
    if (terms.empty()) {
      std::memset(out.at(row), 0, row_bytes(out));
    } else {
      std::memcpy(out.at(row), terms[0].at(row), row_bytes(out));
    }
  }
}

void CpuKernels::residual_norm(const Norm& problem) {
  require_valid(problem);
  vectorised::residual_norm(problem);
}

void CpuKernels::swiglu(const Matrix& gate, const Matrix& up, const Matrix& out) {
  require_same_wide_float(std::array{gate, up}, out);
  vectorised::swiglu(gate, up, out);
}

void CpuKernels::quantise(const Matrix& input, const Matrix& out, const Scales& scales) {
  require_quantisable(input, out, scales);
  vectorised::quantise(input, out, scales);
}

void CpuKernels::permute(const Matrix& input, const int32_t* sources, const Matrix& out) {
  require_same_rows(input, out);
  for (const int32_t source : std::span(sources, out.rows)) {
    if (source < 0 || source >= input.rows) fail("permute: row {} of {} does not exist", source, input.rows);
  }
  vectorised::permute(input, sources, out);
}

void CpuKernels::gather(const Matrix& input, const RowList& list, const Matrix& out) {
  const bool copies = list.width == 1 && list.factors == nullptr && input.dtype == out.dtype;
  const Matrix term = workspace(Slot::input, 1, out.columns, DType::fp32);
  const Matrix total = workspace(Slot::product, 1, out.columns, DType::fp32);
  for (int64_t row = 0; row < out.rows; ++row) {
    const Matrix target = out.with_rows({row, row + 1});
    sum({}, copies ? target : total);
    for (int64_t at = row * list.width; at < (row + 1) * list.width; ++at) {
      if (list.rows[at] >= input.rows) fail("gather: row {} of {} does not exist", list.rows[at], input.rows);
      if (list.rows[at] < 0) continue;
      convert(input.with_rows({list.rows[at], list.rows[at] + 1}), copies ? target : term);
      const float factor = list.factors != nullptr ? list.factors[at] : 1;
      for (int64_t column = 0; !copies && column < out.columns; ++column)
        floats_of(total)[column] += factor * floats_of(term)[column];
    }
    if (!copies) convert(total, target);
  }
}

void CpuKernels::dequantise(const Operand& operand, const Matrix& out) { vectorised::dequantise(operand, out); }

void CpuKernels::softmax(const Matrix& scores, float factor, int64_t visible, int64_t more_a_row, const Matrix& out) {
  vectorised::softmax(scores, factor, visible, more_a_row, out);
}

}  // namespace fusesim::kernels
