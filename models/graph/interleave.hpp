#pragma once

#include "fusesim/models/graph/passes.hpp"

// The part of the pass `order` that makes two streams of work take turns.

namespace fusesim::graphs {

using Nodes = std::vector<Node>;

bool has_experts(const Nodes& nodes);

/// A layer's forward pass with another's backward pass, so that one's tokens travel while the other computes.
Nodes paired(Nodes forward, Nodes backward);

/// Reorders the sections of a pass of inference, and gives their nodes queues. Nodes may move to a later section.
void interleave(const std::vector<Nodes*>& sections, Overlap overlap, const Serving& serving);

}  // namespace fusesim::graphs
