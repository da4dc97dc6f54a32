#pragma once

#include "fusesim/models/routing/routing.hpp"

namespace fusesim {

/// A routing file with more layers than this has its alike layers timed once.
inline constexpr size_t most_layers_timed_apart = 12;

/// For each layer, the index of the one that is timed in its place. Each layer is its logged steps, and has tokens. The
/// experts lie in order on `holders` ranks, of which `holders_a_node` share a node.
std::vector<size_t> layers_standing_for(std::vector<std::vector<LoggedStep>> layers, int top_k, int holders,
                                        int holders_a_node);

}  // namespace fusesim
