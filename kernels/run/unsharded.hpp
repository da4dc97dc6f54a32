#pragma once

#include "fusesim/kernels/device/backend.hpp"
#include "fusesim/kernels/verify/reference.hpp"

// Judging the numbers of a whole model: op by op, and at the end against the same model on one rank.

namespace fusesim::kernels {

/// What a run has left in the buffers between ops, on all ranks. All processes call it together.
InputOf handed_on_values(const Programs& programs, Executor& executor, Backend& backend);

/// Compares the results of the executor's ranks with those of `whole` in double precision, on the same inputs. Rounding
/// alone decides how near they can be, so a result may be a few times as far off as `whole`'s own kernels are.
Verdict compare_with_unsharded(const Program& whole, const Programs& programs, Executor& executor,
                               const InputOf& input_of);

}  // namespace fusesim::kernels
