#pragma once

#include "fusesim/models/kernel_kinds/kernel_cost.hpp"

// The kernels of a transformer's layer besides its GEMMs.

namespace fusesim {

struct AttentionCall {
  AttentionShape shape;
  DType dtype = DType::bf16;
  DType key_dtype = DType::bf16;
  bool is_backward = false;

  /// Its place in attention_names.
  size_t family() const;
  /// Where it lies in its correction: sequences times heads, the keys that the last query sees, and the width.
  std::array<double, 3> point() const;
};

std::string attention_key(size_t family);

KernelCost attention_cost(const System& system, const AttentionCall& call);

KernelCost pointwise_cost(const System& system, Pointwise kind, double bytes, int64_t rows);

}  // namespace fusesim
