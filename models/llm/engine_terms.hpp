#pragma once

#include "fusesim/models/llm/step.hpp"

namespace fusesim {

/// A training step's layout as the flags of Megatron-LM and of torchtitan, each after its name. With --engine, only
/// that engine's are given. An engine that cannot run the layout gets the reason.
std::vector<std::pair<std::string, std::string>> engine_terms(const Query& query);

/// Whether the step's --engine can run its layout; true without one.
bool is_offered_by_its_engine(const Query& query);

/// Whether Megatron allows its expert overlap with the step's pipeline and recomputation.
bool can_pair_in_megatron(const ModelStep& step);

}  // namespace fusesim
