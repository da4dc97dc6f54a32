#pragma once

#include "fusesim/models/graph/function.hpp"
#include "fusesim/models/kernel_kinds/recurrence.hpp"

// The formulas of linear attention. Each call has all heads and one sequence; a rank's operands say how many it has.

namespace fusesim::llm {

/// Takes values, queries and keys, and then for each of those a weight with a row for each tap, and maybe one for the
/// bias. It convolves each column along its sequence, and applies SiLU.
graphs::Function convolution_of(const RecurrentCall& call, int64_t taps);

/// Takes values, queries, keys, each head's or key column's decay, each head's strength, and maybe a first state for
/// each sequence.
graphs::Function scan_of(const RecurrentCall& call);

}  // namespace fusesim::llm
