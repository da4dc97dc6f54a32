#pragma once

#include "fusesim/models/llm/step.hpp"

namespace fusesim {

/// Settles the formats of the weights and the cache: the checkpoint's or the flags', as the device would run them.
void read_step_dtypes(const Flags& flags, Query& query, ModelStep& step);

}  // namespace fusesim
