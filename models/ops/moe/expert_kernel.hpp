#pragma once

#include "fusesim/models/ops/moe/expert_work.hpp"
#include "fusesim/models/ops/moe/routed_op.hpp"

namespace fusesim {

/// Engines run an MoE layer on one rank with their own kernels, and call a tuned library after a dispatch. The tuned
/// kernel stands in if the system has no figures for the engine's. It also stands in if it is faster than an engine's
/// quantised kernel that does not even reach the engine's 16-bit rate.
ExpertKernel expert_kernel(const Query& query, int ranks);

/// A grouped GEMM of the query's experts, with no products yet.
Gemm expert_gemm(const Query& query, Launches launches);

/// Fails on a query whose experts `run` cannot execute.
void refuse_integer_experts(const Query& query);

}  // namespace fusesim
