#pragma once

#include "fusesim/models/ops/query.hpp"

namespace fusesim {

/// A training step's layout as the flags of Megatron-LM and of torchtitan, each after its name. With --engine, only
/// that engine's are given. An engine that cannot run the layout gets the reason.
std::vector<std::pair<std::string, std::string>> engine_terms(const Query& query);

}  // namespace fusesim
