#pragma once

#include <array>
#include <span>
#include <vector>

#include "fusesim/kernels/numbers/matrix.hpp"

namespace fusesim::kernels {

/// One fp32 scale per block of a matrix, in row-major order. A block as large as the matrix gives a per-tensor scale,
/// and a block of one row gives per-row scales.
struct Scales {
  float* values = nullptr;  ///< Null if the matrix is not scaled.
  int64_t block_rows = 1;
  int64_t block_columns = 1;

  /// The position in `values` of the scale of an element, in a matrix of `columns` columns.
  FUSESIM_ANYWHERE int64_t index(int64_t row, int64_t column, int64_t columns) const {
    return row / block_rows * ((columns + block_columns - 1) / block_columns) + column / block_columns;
  }
};

/// A GEMM's operand: values times their scales.
struct Operand {
  Matrix values;
  Scales scales;
  int64_t first_row = 0;    ///< The row at which `values` starts in the matrix that the scales belong to.
  bool transposed = false;  ///< Whether a weight is K x N, not N x K.

  Operand with_rows(Range some) const { return {values.with_rows(some), scales, first_row + some.begin, transposed}; }
};

/// The operands of multi-head attention. Rows are ordered by head, and within a head by position.
struct HeadsProblem {
  Matrix queries;
  Matrix keys;
  Matrix values;
  Matrix out;
  int heads = 1;
  int key_heads = 1;    ///< Each KV head serves heads / key_heads consecutive query heads.
  bool causal = false;  ///< The last query sees all keys, and each before it one fewer.
};

struct Norm {
  Matrix input;
  Matrix residual;
  Matrix weight;  ///< One row.
  float epsilon = 1e-6F;
  Matrix residual_out;
  Matrix out;
};

/// The input rows of a gather: `width` indices per output row, with -1 for none.
struct RowList {
  const int32_t* rows = nullptr;
  const float* factors = nullptr;  ///< Null if all factors are 1.
  int width = 1;
};

/// The kernels of one device, on one in-order queue. The class is not thread-safe. All matrices and scales lie in that
/// device's memory. Arithmetic is in fp32, and rounds once into the output.
class Kernels {
 public:
  Kernels() = default;
  Kernels(const Kernels&) = delete;
  Kernels& operator=(const Kernels&) = delete;
  virtual ~Kernels() = default;

  virtual Memory allocate(size_t bytes) = 0;
  /// Copies between host and device memory, either way. The copy follows all queued work, and the call waits for it.
  virtual void copy_and_wait(const void* from, void* to, size_t bytes) = 0;

  Tensor tensor(int64_t rows, int64_t columns, DType dtype);
  Tensor upload(const Matrix& packed_on_host);
  Tensor download(const Matrix& packed_on_device);

  /// out = input x weight^T. Integers into int32 are exact, and wrap.
  virtual void gemm(const Operand& input, const Operand& weight, const Matrix& out) = 0;

  /// Group g multiplies the next `group_rows[g]` rows by the g-th of the weights, which are stacked along N.
  void grouped_gemm(const Operand& input, const Operand& weights, std::span<const int64_t> group_rows,
                    const Matrix& out);
  void batched_gemm(const Operand& input, const Operand& weights, int64_t batch, const Matrix& out);

  /// softmax(Q K^T / sqrt(width)) V, in blocks of queries.
  void attention(const HeadsProblem& problem);

  /// out = the terms added in order; `out` may be one of them. A single term is converted, and no terms clear `out`.
  /// Integers of one dtype wrap.
  virtual void sum(std::span<const Matrix> terms, const Matrix& out) = 0;
  void convert(const Matrix& from, const Matrix& to) { sum({&from, 1}, to); }

  /// residual_out = z = input + residual; out = z / sqrt(mean(z^2) + epsilon) x weight. All have one dtype, which is
  /// fp32, fp16 or bf16.
  virtual void residual_norm(const Norm& problem) = 0;

  /// out = gate x sigmoid(gate) x up, in fp32, fp16 or bf16.
  virtual void swiglu(const Matrix& gate, const Matrix& up, const Matrix& out) = 0;

  /// Quantises fp32, fp16 or bf16 to an 8-bit dtype. A block's scale is its largest magnitude divided by the dtype's
  /// largest value, or 1 if the block is all zeros. Values are multiplied by the scale's inverse.
  virtual void quantise(const Matrix& input, const Matrix& out, const Scales& scales) = 0;

  /// Row r of `out` is row `sources[r]` of `input`.
  virtual void permute(const Matrix& input, const int32_t* sources, const Matrix& out) = 0;

  /// Each row of `out` is the sum of its listed rows times their factors. Single rows of one dtype keep their bits.
  virtual void gather(const Matrix& input, const RowList& list, const Matrix& out) = 0;

  /// out = the values times their scales, in fp32.
  virtual void dequantise(const Operand& operand, const Matrix& out) = 0;

  /// Row r of `out` is the softmax of the first `visible` + r x `more_a_row` of its fp32 `scores` times `factor`, and
  /// then zeros.
  virtual void softmax(const Matrix& scores, float factor, int64_t visible, int64_t more_a_row, const Matrix& out) = 0;

 protected:
  /// The dtype in which GEMMs on `dtype` are fastest to repeat.
  virtual DType working_dtype(DType dtype) const = 0;

  /// Memory that is kept between calls, and grows as needed.
  enum class Slot : uint8_t { input, weight, product, keys, values, scores, probabilities, count };
  Matrix workspace(Slot slot, int64_t rows, int64_t columns, DType dtype);

 private:
  std::array<std::pair<Memory, size_t>, static_cast<size_t>(Slot::count)> workspaces_;
};

/// Whether a GEMM takes unscaled integers into int32.
bool is_exact_in_integers(const Operand& input, const Operand& weight, const Matrix& out);

/// These fail unless the matrices have the shapes and dtypes described above. Every device's kernels call them first.
void require_valid(const Operand& input, const Operand& weight, const Matrix& out);
void require_valid(const Norm& problem);
void require_same_shape(std::span<const Matrix> inputs, const Matrix& out);
void require_same_wide_float(std::span<const Matrix> inputs, const Matrix& out);
void require_same_rows(const Matrix& input, const Matrix& out);
void require_quantisable(const Matrix& input, const Matrix& out, const Scales& scales);

}  // namespace fusesim::kernels
