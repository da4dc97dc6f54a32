#pragma once

#include "fusesim/models/graph/graph.hpp"

namespace fusesim::graphs {

/// A value of the shape and the placement of `value`, for its gradient.
Value gradient_of(const Graph& graph, int value);

/// Called with an input's place in its node, and the value that holds its gradient.
using TakeGradient = std::function<void(size_t input, int gradient)>;

/// Adds the nodes that turn the gradients of a node's outputs into those of its inputs. They are the formulas of
/// PyTorch's autograd, in its order, since in a chain each product chooses its placements anew.
void add_gradients(Graph& graph, const Node& node, const std::vector<int>& given, const TakeGradient& take);

}  // namespace fusesim::graphs
