#pragma once

#include "fusesim/models/llm/step_parts.hpp"

namespace fusesim {

/// Builds one layer, from its normalised input and its residual to those of the next. Returns its projections, in
/// order.
std::vector<Projection> forward_layer(const StepParts& parts, const LayerKind& kind);

/// Builds one layer's backward pass. Each kernel has its own operands.
void backward_layer(const StepParts& parts, const LayerKind& kind, const std::vector<Projection>& projections);

/// The gradients of a projection's input and of its weight.
void backward_projection(const StepParts& parts, const Projection& projection);

}  // namespace fusesim
