#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

/// The whole product on one device. A fused GEMM op on one rank also runs this.
void whole_gemm(Builder& b, const Query& query);

}  // namespace fusesim
