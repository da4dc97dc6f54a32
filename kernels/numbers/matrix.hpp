#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "fusesim/base/range.hpp"
#include "fusesim/kernels/numbers/formats.hpp"

namespace fusesim::kernels {

/// A non-owning view of a row-major matrix in some device's memory.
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
  /// The size of the elements alone, without the gaps between rows.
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

/// Allocates uninitialised host memory, aligned for any vector.
Memory host_memory(size_t bytes);
Tensor host_tensor(int64_t rows, int64_t columns, DType dtype);

// These read and write one element of a matrix in host memory. A double holds every dtype but int64 exactly.
uint32_t code_at(const Matrix& matrix, int64_t row, int64_t column);
double value_at(const Matrix& matrix, int64_t row, int64_t column);
void set_code(const Matrix& matrix, int64_t row, int64_t column, uint32_t code);
void set_value(const Matrix& matrix, int64_t row, int64_t column, double value);

/// These need a matrix of an integer dtype.
int64_t integer_at(const Matrix& matrix, int64_t row, int64_t column);
void set_integer(const Matrix& matrix, int64_t row, int64_t column, uint64_t value);
/// Reduces a sum to an integer dtype: integers wrap, and a bool is 1 unless the sum is zero.
int64_t wrapped(DType dtype, uint64_t value);

/// Floats are about normal, times `magnitude`, and integers uniform in their range. The same seed gives the same values
/// anywhere.
void fill_random(const Matrix& matrix, uint64_t seed, double magnitude = 1, Range integers = {-8, 8});

}  // namespace fusesim::kernels
