#pragma once

#include "fusesim/base/json.hpp"
#include "fusesim/models/ops/op.hpp"
#include "fusesim/sim/study/goal.hpp"

// The flags and the answer of an inverse question, which `predict` and `sweep` share.

namespace fusesim::commands {

FlagInfo least_option();
FlagInfo goal_option();

Json least_json(const InverseQuestion& question, const Threshold& least);

}  // namespace fusesim::commands
