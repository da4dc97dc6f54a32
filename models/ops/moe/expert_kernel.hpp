#pragma once

#include "fusesim/models/ops/moe/routed_op.hpp"

namespace fusesim {

/// Engines run an MoE layer on one rank with kernels of their own, and call a tuned library after a dispatch. Where
/// the system has no figures for their own, the tuned kernel stands for it. So it does where it is faster than an
/// engine's quantised kernel that does not even reach the rate of its 16-bit one.
ExpertKernel expert_kernel(const Query& query, int ranks);

/// Fails on a query whose experts `run` cannot execute.
void refuse_integer_experts(const Query& query);

}  // namespace fusesim
