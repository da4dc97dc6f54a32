#pragma once

#include "fusesim/models/llm/step.hpp"

namespace fusesim {

/// Sorts the model's layers into those that take the same time, and routes the tokens of those with experts.
std::vector<LayerKind> sort_layers(const Flags& flags, const Query& query, const ModelStep& step);

}  // namespace fusesim
