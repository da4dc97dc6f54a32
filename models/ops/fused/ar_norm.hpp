#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

struct NormOptions {
  float epsilon = usual_epsilon;
  std::optional<DType> quantised;
};

inline const NormOptions& norm_options(const Query& query) { return query.options.get<NormOptions>(); }

}  // namespace fusesim
