#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

/// The whole product on one device. A fused GEMM op is this too, if it has only one rank.
void whole_gemm(Builder& b, const Query& query);

}  // namespace fusesim
