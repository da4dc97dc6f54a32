#pragma once

#include "fusesim/kernels/device/backend.hpp"

// The benchmarks that every device runs, through its Kernels.

namespace fusesim::kernels {

std::string gemm_flags(GemmShape shape, DType dtype);
Case gemm_case(Backend& backend, Arena& arena, GemmShape shape, DType dtype);

/// A grid of shapes from which the GEMM model's parameters and its correction can be fitted.
std::vector<GemmShape> shapes_for_a_fit(const Backend& backend);

/// Memory-bound kernels, and batched and grouped GEMM and attention.
std::vector<Case> other_kernel_cases(Backend& backend, Arena& arena);

/// The shape of the memory-bound kernels' operands: rows of a usual hidden size, and together about the cache's size.
inline constexpr int64_t streamed_columns = 4096;
int64_t streamed_rows(const Backend& backend);

}  // namespace fusesim::kernels
