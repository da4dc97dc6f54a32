#pragma once

#include <string>

#include "fusesim/kernels/device/kernels.hpp"

namespace fusesim::kernels {

/// Kernels that run on the calling thread. GEMMs convert their operands to fp32 and call OpenBLAS.
class CpuKernels final : public Kernels {
 public:
  CpuKernels();

  Memory allocate(size_t bytes) override { return host_memory(bytes); }
  void copy_and_wait(const void* from, void* to, size_t bytes) override;
  void gemm(const Operand& input, const Operand& weight, const Matrix& out) override;
  void sum(std::span<const Matrix> terms, const Matrix& out) override;
  void residual_norm(const Norm& problem) override;
  void swiglu(const Matrix& gate, const Matrix& up, const Matrix& out) override;
  void quantise(const Matrix& input, const Matrix& out, const Scales& scales) override;
  void permute(const Matrix& input, const int32_t* sources, const Matrix& out) override;
  void gather(const Matrix& input, const RowList& list, const Matrix& out) override;
  void dequantise(const Operand& operand, const Matrix& out) override;

  /// Sets OpenBLAS's thread count for the whole process. The default is 1, since a rank is one core.
  static void set_gemm_threads(int threads);

  /// The BLAS build and the instruction set, such as "OpenBLAS 0.3.21 ... Haswell, AVX2".
  static std::string describe();

 private:
  void softmax(const Matrix& scores, float factor, int64_t visible, int64_t more_a_row, const Matrix& out) override;
  DType working_dtype(DType /*dtype*/) const override { return DType::fp32; }
  Matrix in_fp32(const Operand& operand, Slot slot);
};

}  // namespace fusesim::kernels
