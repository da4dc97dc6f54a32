#include "fusesim/kernels/cuda/cuda_kernels.hpp"

#include <cublasLt.h>

#include <optional>

#include "fusesim/base/error.hpp"

namespace fusesim::kernels::cuda {
namespace {

/// The cuBLASLt workspace size that NVIDIA advises for Hopper.
constexpr size_t library_workspace_bytes = size_t{32} << 20U;

void require_library(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt failed: {}", cublasLtGetStatusString(status));
}

template <typename Handle>
using Described = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

std::optional<cudaDataType_t> library_type(DType dtype) {
  switch (dtype) {
    case DType::fp32:
      return CUDA_R_32F;
    case DType::fp16:
      return CUDA_R_16F;
    case DType::bf16:
      return CUDA_R_16BF;
    case DType::fp8:
    case DType::fp8_block:
      return CUDA_R_8F_E4M3;
    default:
      return std::nullopt;
  }
}

/// cuBLASLt is column-major, so it sees each of our matrices transposed.
Described<cublasLtMatrixLayout_t> layout_of(const Matrix& matrix) {
  cublasLtMatrixLayout_t layout = nullptr;
  require_library(cublasLtMatrixLayoutCreate(&layout, library_type(matrix.dtype).value(), matrix.columns, matrix.rows,
                                             std::max(matrix.stride, matrix.columns)));
  return {layout, cublasLtMatrixLayoutDestroy};
}

/// The alignment of the matrix's first element, capped at the 256 bytes that cuBLASLt assumes by default.
uint32_t alignment_of(const Matrix& matrix) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(matrix.data) | 256U;
  return static_cast<uint32_t>(address & (~address + 1));
}

/// cuBLASLt's FP8 kernels need every row of each matrix, the output too, to start and end at a multiple of 16 bytes.
bool is_aligned_for_fp8(const Matrix& matrix) {
  constexpr int64_t alignment = 16;
  const int64_t elements = alignment / bytes_of(matrix.dtype);
  return alignment_of(matrix) >= alignment && matrix.stride % elements == 0 && matrix.columns % elements == 0;
}

bool suits_library(const Operand& operand) {
  const Matrix& values = operand.values;
  const Scales& scales = operand.scales;
  if (!library_type(values.dtype)) return false;
  if (bytes_of(values.dtype) > 1) return scales.values == nullptr;
  const bool one_scale = scales.block_columns >= values.columns && scales.block_rows >= operand.first_row + values.rows;
  return (scales.values == nullptr || one_scale) && !operand.transposed && is_aligned_for_fp8(values);
}

bool suits_library(const Matrix& out, DType input) {
  if (bytes_of(input) == 1) return is_wide_float(out.dtype) && is_aligned_for_fp8(out);
  return out.dtype == DType::fp32 || out.dtype == input;
}

}  // namespace

CudaKernels::CudaKernels(int gpu)
    : queue_(gpu),
      sms_(attribute(cudaDevAttrMultiProcessorCount, gpu)),
      library_(nullptr, [](cublasLtContext* handle) { cublasLtDestroy(handle); }) {}

Launch CudaKernels::launch() const {
  // Four blocks fill an SM. With a limit, one block stands for an SM, as in a communication kernel.
  return {queue_.use(), sm_limit_ > 0 ? sm_limit_ : 4 * sms_};
}

Memory CudaKernels::allocate(size_t bytes) {
  queue_.use();
  void* data = nullptr;
  require(cudaMalloc(&data, std::max<size_t>(bytes, 1)), "allocate memory");
  return {static_cast<std::byte*>(data), [](std::byte* own) { cudaFree(own); }};
}

void CudaKernels::copy_and_wait(const void* from, void* to, size_t bytes) {
  require(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue_.use()), "copy");
  queue_.finish();
}

void CudaKernels::copy(const Matrix& from, const Matrix& to) const {
  if (to.empty()) return;
  const int64_t element = bytes_of(to.dtype);
  if (to.rows == 1 || (from.stride == to.columns && to.stride == to.columns)) {
    return require(cudaMemcpyAsync(to.data, from.data, to.bytes(), cudaMemcpyDefault, queue_.use()), "copy");
  }
  require(cudaMemcpy2DAsync(to.data, to.stride * element, from.data, from.stride * element, to.columns * element,
                            to.rows, cudaMemcpyDefault, queue_.use()),
          "copy");
}

bool CudaKernels::library_gemm(const Operand& input, const Operand& weight, const Matrix& out) {
  const DType dtype = input.values.dtype;
  if (!suits_library(input) || !suits_library(weight) || weight.values.dtype != dtype || !suits_library(out, dtype))
    return false;
  cudaStream_t stream = queue_.use();
  if (!library_) {
    cublasLtHandle_t handle = nullptr;
    require_library(cublasLtCreate(&handle));
    library_.reset(handle);
    library_workspace_ = allocate(library_workspace_bytes);
  }

  // In column-major terms, out^T = weight x input^T: the weight is cuBLASLt's A, transposed unless it already is.
  cublasLtMatmulDesc_t raw_operation = nullptr;
  require_library(cublasLtMatmulDescCreate(&raw_operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const Described<cublasLtMatmulDesc_t> operation(raw_operation, cublasLtMatmulDescDestroy);
  const auto set = [&](cublasLtMatmulDescAttributes_t which, const auto value) {
    require_library(cublasLtMatmulDescSetAttribute(raw_operation, which, static_cast<const void*>(&value),
                                                   sizeof value));  // NOLINT(bugprone-sizeof-expression)
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, static_cast<int32_t>(weight.transposed ? CUBLAS_OP_N : CUBLAS_OP_T));
  set(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, static_cast<int32_t>(std::min(sm_limit_, sms_)));
  if (weight.scales.values != nullptr) set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, weight.scales.values);
  if (input.scales.values != nullptr) set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, input.scales.values);

  cublasLtMatmulPreference_t raw_preference = nullptr;
  require_library(cublasLtMatmulPreferenceCreate(&raw_preference));
  const Described<cublasLtMatmulPreference_t> preference(raw_preference, cublasLtMatmulPreferenceDestroy);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t which, const auto value) {
    require_library(cublasLtMatmulPreferenceSetAttribute(raw_preference, which, &value, sizeof value));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{library_workspace_bytes});
  // The parts of a split K are added in fp32, so that the result is rounded once.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(weight.values));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(input.values));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(out));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(out));

  const auto a = layout_of(weight.values);
  const auto b = layout_of(input.values);
  const auto c = layout_of(out);
  cublasLtMatmulHeuristicResult_t choice{};
  int choices = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(library_.get(), raw_operation, a.get(), b.get(), c.get(),
                                                               c.get(), raw_preference, 1, &choice, &choices);
  if (status != CUBLAS_STATUS_SUCCESS || choices == 0 || choice.state != CUBLAS_STATUS_SUCCESS) return false;
  const float one = 1;
  const float zero = 0;
  require_library(cublasLtMatmul(library_.get(), raw_operation, &one, weight.values.data, a.get(), input.values.data,
                                 b.get(), &zero, out.data, c.get(), out.data, c.get(), &choice.algo,
                                 library_workspace_.get(), library_workspace_bytes, stream));
  return true;
}

Operand CudaKernels::in_fp32(const Operand& operand, Slot slot) {
  const Matrix converted = workspace(slot, operand.values.rows, operand.values.columns, DType::fp32);
  if (operand.scales.values == nullptr) {
    convert(operand.values, converted);
  } else {
    launch_dequantise(launch(), operand, converted);
  }
  return {.values = converted, .transposed = operand.transposed};
}

void CudaKernels::gemm(const Operand& input, const Operand& weight, const Matrix& out) {
  require_valid(input, weight, out);
  if (out.empty()) return;
  if (input.values.columns == 0) return sum({}, out);
  if (is_exact_in_integers(input, weight, out)) return launch_integer_gemm(launch(), input.values, weight, out);
  if (library_gemm(input, weight, out)) return;
  const Matrix product = workspace(Slot::product, out.rows, out.columns, DType::fp32);
  if (!library_gemm(in_fp32(input, Slot::input), in_fp32(weight, Slot::weight), product)) {
    fail("cuBLASLt has no kernel for {} x {} x {}", out.rows, out.columns, input.values.columns);
  }
  convert(product, out);
}

void CudaKernels::sum(std::span<const Matrix> terms, const Matrix& out) {
  require_same_shape(terms, out);
  if (terms.size() > most_terms) fail("a sum of {} terms; the limit is {}", terms.size(), most_terms);
  if (!out.empty()) launch_sum(launch(), terms, out);
}

void CudaKernels::residual_norm(const Norm& problem) {
  require_valid(problem);
  if (!problem.out.empty()) launch_residual_norm(launch(), problem);
}

void CudaKernels::swiglu(const Matrix& gate, const Matrix& up, const Matrix& out) {
  require_same_wide_float(std::array{gate, up}, out);
  if (!out.empty()) launch_swiglu(launch(), gate, up, out);
}

void CudaKernels::quantise(const Matrix& input, const Matrix& out, const Scales& scales) {
  require_quantisable(input, out, scales);
  if (!out.empty()) launch_quantise(launch(), input, out, scales);
}

void CudaKernels::permute(const Matrix& input, const int32_t* sources, const Matrix& out) {
  require_same_rows(input, out);
  if (!out.empty()) launch_permute(launch(), input, sources, out);
}

void CudaKernels::gather(const Matrix& input, const RowList& list, const Matrix& out) {
  if (!out.empty()) launch_gather(launch(), input, list, out);
}

void CudaKernels::dequantise(const Operand& operand, const Matrix& out) {
  if (!out.empty()) launch_dequantise(launch(), operand, out);
}

void CudaKernels::softmax(const Matrix& scores, float factor, int64_t visible, int64_t more_a_row, const Matrix& out) {
  launch_softmax(launch(), scores, factor, visible, more_a_row, out);
}

}  // namespace fusesim::kernels::cuda
