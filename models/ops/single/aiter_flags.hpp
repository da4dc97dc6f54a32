#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

/// The choices that a caller of AITER has, and --quant.
std::vector<FlagInfo> aiter_flags();

/// Puts those choices among the query's options, and returns the dtype of --quant.
std::optional<DType> read_aiter_flags(const Flags& flags, Query& query);

}  // namespace fusesim
