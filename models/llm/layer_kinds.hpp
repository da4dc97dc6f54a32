#pragma once

#include "fusesim/models/llm/step.hpp"

namespace fusesim {

/// Sorts the step's layers into kinds, and routes the tokens of those with experts.
void sort_layers(const Flags& flags, const Query& query, ModelStep& step);

}  // namespace fusesim
