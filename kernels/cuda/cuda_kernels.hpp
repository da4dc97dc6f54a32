#pragma once

#include "fusesim/kernels/cuda/launches.hpp"
#include "fusesim/kernels/cuda/runtime.hpp"

struct cublasLtContext;

namespace fusesim::kernels::cuda {

/// Kernels on one stream. A GEMM calls cuBLASLt in the operands' own dtype where that is supported (bf16, fp16, fp32,
/// and e4m3 with at most a per-tensor scale, in rows aligned to 16 bytes), and otherwise in fp32 on converted operands.
/// Workspaces grow on first use, so run any work once before capturing it in a graph.
class CudaKernels final : public Kernels {
 public:
  explicit CudaKernels(int gpu);

  const Queue& queue() const { return queue_; }
  int sms() const { return sms_; }

  /// Later kernels are sized for this many SMs; 0 for all.
  void limit_sms(int sms) { sm_limit_ = sms; }

  Memory allocate(size_t bytes) override;
  void copy_and_wait(const void* from, void* to, size_t bytes) override;
  void gemm(const Operand& input, const Operand& weight, const Matrix& out) override;
  void sum(std::span<const Matrix> terms, const Matrix& out) override;
  void residual_norm(const Norm& problem) override;
  void swiglu(const Matrix& gate, const Matrix& up, const Matrix& out) override;
  void quantise(const Matrix& input, const Matrix& out, const Scales& scales) override;
  void permute(const Matrix& input, const int32_t* sources, const Matrix& out) override;
  void gather(const Matrix& input, const RowList& list, const Matrix& out) override;
  void dequantise(const Operand& operand, const Matrix& out) override;

  /// Copies with a copy engine, between matrices of one dtype and shape on any GPUs or in pinned memory.
  void copy(const Matrix& from, const Matrix& to) const;

  Launch launch() const;

 private:
  void softmax(const Matrix& scores, float factor, int64_t visible, int64_t more_a_row, const Matrix& out) override;
  DType working_dtype(DType dtype) const override { return bytes_of(dtype) == 2 ? dtype : DType::fp32; }

  /// Runs the GEMM with cuBLASLt. Returns false if that has no kernel for these operands.
  bool library_gemm(const Operand& input, const Operand& weight, const Matrix& out);
  Operand in_fp32(const Operand& operand, Slot slot);

  Queue queue_;
  int sms_;
  int sm_limit_ = 0;
  std::unique_ptr<cublasLtContext, void (*)(cublasLtContext*)> library_;
  Memory library_workspace_;
};

}  // namespace fusesim::kernels::cuda
