#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

/// How a library would be told to run a GEMM that is fused with a collective; empty if none names its knobs.
std::string fused_gemm_terms(const Query& query, const ScheduleKind& kind, const Program& program);

}  // namespace fusesim
