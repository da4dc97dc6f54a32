#pragma once

#include "fusesim/models/sharding/chain.hpp"

namespace fusesim::test {

/// Draws one op on a random mesh, with random shapes and placements. Returns its graph and a description.
std::pair<std::shared_ptr<const graphs::Graph>, std::string> draw_sharded_op();

}  // namespace fusesim::test
