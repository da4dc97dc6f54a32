#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "fusesim/base/range.hpp"
#include "fusesim/kernels/numbers/formats.hpp"

namespace fusesim::kernels {

/// Rows of elements in some device's memory, which it does not own.
struct Matrix {
  std::byte* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;  ///< Elements from one row to the next.
  DType dtype = DType::fp32;

  FUSESIM_ANYWHERE std::byte* at(int64_t row, int64_t column = 0) const {
    return data + (row * stride + column) * bytes_of(dtype);
  }
  bool empty() const { return rows == 0 || columns == 0; }
  /// Without the gaps between rows.
  size_t bytes() const { return rows * columns * bytes_of(dtype); }
  Matrix box(Range some_rows, Range some_columns) const {
    return {at(some_rows.begin, some_columns.begin), some_rows.size(), some_columns.size(), stride, dtype};
  }
  Matrix with_rows(Range some) const { return box(some, {0, columns}); }
};

inline Matrix packed(std::byte* data, int64_t rows, int64_t columns, DType dtype) {
  return {data, rows, columns, columns, dtype};
}

inline float* floats_of(const Matrix& matrix) { return reinterpret_cast<float*>(matrix.data); }

using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

/// A packed matrix with its memory.
struct Tensor {
  Memory memory;
  Matrix view;
};

/// In the host's memory, aligned for any vector, and not initialised.
Memory host_memory(size_t bytes);
Tensor host_tensor(int64_t rows, int64_t columns, DType dtype);

// One element of a matrix in the host's memory. A double holds every dtype but int64 exactly.
uint32_t code_at(const Matrix& matrix, int64_t row, int64_t column);
double value_at(const Matrix& matrix, int64_t row, int64_t column);
void set_code(const Matrix& matrix, int64_t row, int64_t column, uint32_t code);
void set_value(const Matrix& matrix, int64_t row, int64_t column, double value);

/// Of an integer dtype.
int64_t integer_at(const Matrix& matrix, int64_t row, int64_t column);
void set_integer(const Matrix& matrix, int64_t row, int64_t column, uint64_t value);
/// What is left of a sum in an integer dtype: it wraps, and for bool is whether it is not zero.
int64_t wrapped(DType dtype, uint64_t value);

/// Floats are about normal, times `magnitude`, and integers uniform in their range. The same seed gives the same values
/// anywhere.
void fill_random(const Matrix& matrix, uint64_t seed, double magnitude = 1, Range integers = {-8, 8});

}  // namespace fusesim::kernels
