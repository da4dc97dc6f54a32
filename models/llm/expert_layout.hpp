#pragma once

#include "fusesim/models/llm/step.hpp"

namespace fusesim {

/// The value of --dispatch with which ranks gather all tokens, and sum their experts' results.
inline constexpr const char* all_gather_dispatch = "all-gather";

/// Settles where the experts lie and how tokens reach them, and with that sequence parallelism. It needs the step's
/// engine, phase and other degrees.
void read_expert_layout(const Flags& flags, int ranks, ModelStep& step);

}  // namespace fusesim
