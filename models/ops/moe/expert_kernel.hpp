#pragma once

#include "fusesim/models/ops/moe/expert_work.hpp"
#include "fusesim/models/ops/moe/routed_op.hpp"

namespace fusesim {

/// A layer takes a tuned library's kernel. Without a dispatch it takes the engine's own where that was measured to be
/// faster, as engines tune for each shape, or where `library.local_experts` says so.
ExpertKernel expert_kernel(const Query& query, int ranks);

/// A grouped GEMM of the query's experts, with no products yet.
Gemm expert_gemm(const Query& query, Launches launches);

/// Fails on a query whose experts `run` cannot execute.
void refuse_integer_experts(const Query& query);

}  // namespace fusesim
