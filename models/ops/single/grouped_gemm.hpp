#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

// Helpers for ops whose measurements fit the grouped GEMM's figures.

FitGroup grouped_gemm_group(DType input, ExpertKernel kernel);

/// The time of the kernels of a program for one device, one after another.
ClosedForm grouped_kernels_time(const Query& query);

/// The key that decides the time of an op's grouped GEMMs.
inline std::string grouped_efficiency_key(ExpertKernel kernel, DType input) {
  return grouped_prefix(kernel, input) + "efficiency";
}

}  // namespace fusesim
