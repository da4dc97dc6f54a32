#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim::invent {

/// The query on `count` systems whose fitted constants are drawn from their spreads, always with the same seed. An
/// exact system has nothing to draw, and gives only itself.
std::vector<Query> draws_of(const Query& query, int count);

}  // namespace fusesim::invent
