#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

struct NormOptions {
  float epsilon = usual_epsilon;
  std::optional<DType> quantised;
  bool is_an_engines = false;  ///< The kernel is a serving engine's own, whose timings include its barriers.
};

inline const NormOptions& norm_options(const Query& query) { return query.options.get<NormOptions>(); }

}  // namespace fusesim
