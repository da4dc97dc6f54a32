#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim::invent {

/// The query on `count` systems whose fitted constants are drawn from their spreads, always with the same seed. An
/// exact system has nothing to draw, and gives only itself.
std::vector<Query> draws_of(const Query& query, int count);

/// For each of those draws, how many times as long as predicted a fused kernel's GEMM takes. It is apart from the
/// system's figures, since the cost model never lets such a GEMM beat the library's, and real ones do.
std::vector<double> fused_gemm_factors(const System& system, int count);

}  // namespace fusesim::invent
