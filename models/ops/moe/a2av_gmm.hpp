#pragma once

#include "fusesim/models/ops/moe/routed_op.hpp"

namespace fusesim {

struct A2avGmmOptions {
  std::optional<Tile> shared_weight;  ///< K x N.
  std::vector<float> scales;          ///< Each rank's factor on its products; empty if all are 1.
  std::vector<float> shared_scales;
};

inline const A2avGmmOptions& a2av_gmm_options(const Query& query) { return query.options.get<A2avGmmOptions>(); }

}  // namespace fusesim
