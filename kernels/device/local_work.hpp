#pragma once

#include <map>

#include "fusesim/kernels/device/kernels.hpp"
#include "fusesim/models/schedule/schedule.hpp"

namespace fusesim::kernels {

/// Runs the kernels of one stream's tasks, on any device. A task's lists and temporaries are put on the device when it
/// first runs and kept, so later runs allocate nothing.
class LocalWork {
 public:
  using ViewOf = std::function<Matrix(const Region&)>;

  LocalWork(Kernels& kernels, ViewOf view) : kernels_(kernels), view_(std::move(view)) {}

  void run(const Gemm& gemm);
  void run(const Sum& sum);
  void run(const Gather& gather);
  void run(const ResidualNorm& norm);
  void run(const SwiGlu& swiglu);
  void run(const Quantise& quantise);
  void run(const Attention& attention);
  void run(const Transpose& transpose) { transpose_into(view_(transpose.input), view_(transpose.out)); }
  void run(const Rescale& rescale);
  void run(const HostFunction& function);

  /// Returns `values` after a scaled transfer has quantised and dequantised them, in their own dtype.
  Matrix after_scaling(const Transfer& transfer, const Matrix& values);

 private:
  struct Head;

  void transpose_into(const Matrix& input, const Matrix& out);
  void attend(const AttentionShape& shape, const Head& head);
  void add_gradients(const Attention& attention, const Head& head, const std::array<Matrix, 3>& gradients,
                     bool is_first_of_its_keys);

  /// A tensor that is allocated on first use and kept. `owner` is a part of a task, and `number` tells its tensors
  /// apart.
  Matrix kept(const void* owner, int number, int64_t rows, int64_t columns, DType dtype);
  template <typename Word>
  Word* uploaded(std::span<const Word> words);

  Kernels& kernels_;
  ViewOf view_;
  std::map<std::pair<const void*, int>, Tensor> kept_;
};

}  // namespace fusesim::kernels
