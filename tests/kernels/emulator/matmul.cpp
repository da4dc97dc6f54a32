// The four calls of cuBLASLt that need a GPU. Descriptors, layouts and preferences are the real library's.

#include <cublasLt.h>

#include <array>
#include <vector>

#include "fusesim/kernels/numbers/matrix.hpp"
#include "fusesim/tests/kernels/emulator/streams.hpp"

namespace fusesim::emulator {
namespace {

using kernels::Matrix;

template <typename Value, typename Getter, typename Object, typename Attribute>
Value attribute_of(Getter get, Object object, Attribute attribute) {
  Value value{};
  // NOLINTNEXTLINE(bugprone-sizeof-expression)
  if (get(object, attribute, static_cast<void*>(&value), sizeof value, nullptr) != CUBLAS_STATUS_SUCCESS)
    die("cuBLASLt refuses to read an attribute");
  return value;
}

DType dtype_of(uint32_t type) {
  if (type == CUDA_R_32F) return DType::fp32;
  if (type == CUDA_R_16F) return DType::fp16;
  if (type == CUDA_R_16BF) return DType::bf16;
  if (type != CUDA_R_8F_E4M3) die("a matrix has a type that is not emulated");
  return DType::fp8;
}

/// The library is column-major, so each row of the result is one of its columns.
Matrix columns_of(const void* data, cublasLtMatrixLayout_t layout) {
  const auto get = cublasLtMatrixLayoutGetAttribute;
  return {static_cast<std::byte*>(const_cast<void*>(data)),
          attribute_of<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_COLS),
          attribute_of<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_ROWS),
          attribute_of<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_LD),
          dtype_of(attribute_of<uint32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_TYPE))};
}

bool starts_aligned(const void* data, uint64_t bytes) { return reinterpret_cast<uintptr_t>(data) % bytes == 0; }

/// A or B, as `count()` vectors of `depth()` elements along K.
struct Factor {
  Matrix columns;
  bool has_k_down_columns;
  const float* scale;

  int64_t count() const { return has_k_down_columns ? columns.rows : columns.columns; }
  int64_t depth() const { return has_k_down_columns ? columns.columns : columns.rows; }

  std::vector<double> scaled_values() const {
    std::vector<double> values(count() * depth());
    for (int64_t at = 0; at < std::ssize(values); ++at) {
      const int64_t vector = at / depth();
      const int64_t k = at % depth();
      values[at] = (has_k_down_columns ? value_at(columns, vector, k) : value_at(columns, k, vector)) *
                   (scale != nullptr ? *scale : 1);
    }
    return values;
  }
};

/// Whether the product keeps the rules that cuBLASLt's manual gives for its types.
bool is_supported(const Factor& a, const Factor& b, const Matrix& d) {
  const DType dtype = a.columns.dtype;
  if (b.columns.dtype != dtype || !is_wide_float(d.dtype)) return false;
  if (dtype != DType::fp8)
    return (d.dtype == dtype || d.dtype == DType::fp32) && a.scale == nullptr && b.scale == nullptr;
  for (const Matrix& matrix : {a.columns, b.columns, d}) {
    const int64_t element = kernels::bytes_of(matrix.dtype);
    if (!starts_aligned(matrix.data, 16) || matrix.columns * element % 16 != 0 || matrix.stride * element % 16 != 0)
      return false;
  }
  return a.has_k_down_columns && b.has_k_down_columns;
}

void multiply(const Factor& a, const Factor& b, const Matrix& d) {
  const std::vector<double> left = a.scaled_values();
  const std::vector<double> right = b.scaled_values();
  const int64_t depth = a.depth();
  for (int64_t n = 0; n < d.rows; ++n) {
    for (int64_t m = 0; m < d.columns; ++m) {
      double total = 0;
      for (int64_t k = 0; k < depth; ++k) total += left[m * depth + k] * right[n * depth + k];
      set_value(d, n, m, total);
    }
  }
}

constexpr std::array promised_alignments{
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};

}  // namespace

extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = reinterpret_cast<cublasLtHandle_t>(new int(current_gpu));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  delete reinterpret_cast<int*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

/// The algorithm needs all the alignment and workspace that the caller has promised.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*operation*/,
                                              cublasLtMatrixLayout_t /*a*/, cublasLtMatrixLayout_t /*b*/,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results, int* count) {
  const auto get = cublasLtMatmulPreferenceGetAttribute;
  *results = {.workspaceSize = attribute_of<uint64_t>(get, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)};
  uint64_t* needs = results->algo.data;
  for (const auto which : promised_alignments) *needs++ = attribute_of<uint32_t>(get, preference, which);
  *needs = results->workspaceSize;
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a_data, cublasLtMatrixLayout_t a_layout, const void* b_data,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c_data,
                              cublasLtMatrixLayout_t /*c_layout*/, void* d_data, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  if (*static_cast<const float*>(alpha) != 1 || *static_cast<const float*>(beta) != 0)
    die("only alpha = 1 and beta = 0 are emulated");
  const auto get = cublasLtMatmulDescGetAttribute;
  const Factor a{columns_of(a_data, a_layout),
                 attribute_of<int32_t>(get, operation, CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T,
                 attribute_of<const float*>(get, operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER)};
  const Factor b{columns_of(b_data, b_layout),
                 attribute_of<int32_t>(get, operation, CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_N,
                 attribute_of<const float*>(get, operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER)};
  const Matrix d = columns_of(d_data, d_layout);
  if (a.count() != d.columns || b.count() != d.rows || a.depth() != b.depth()) return CUBLAS_STATUS_INVALID_VALUE;

  const uint64_t* needs = algorithm->data;
  for (const void* data : {a_data, b_data, c_data, static_cast<const void*>(d_data)}) {
    if (!starts_aligned(data, *needs++)) return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (workspace_bytes < *needs || !starts_aligned(workspace, 256)) return CUBLAS_STATUS_INVALID_VALUE;
  if (!is_supported(a, b, d)) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (*reinterpret_cast<int*>(handle) != current_gpu) return CUBLAS_STATUS_EXECUTION_FAILED;
  const cudaError_t status = submit(stream, [=] {
    multiply(a, b, d);
    return true;
  });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // extern "C"
}  // namespace fusesim::emulator
