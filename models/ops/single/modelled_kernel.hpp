#pragma once

#include "fusesim/models/ops/query.hpp"

// Ops that time a model's kernels alone, so that their tables can be fitted. Their numbers are checked within a model.

namespace fusesim {

/// Launches a kernel that has a cost and no operands.
inline void launch_modelled(Builder& b, std::string_view label, std::function<KernelCost(const System&)> cost) {
  b.launch(Stream::main, label,
           HostFunction{.evaluate = [](const std::vector<Doubles>& none) { return none; }, .cost = std::move(cost)});
}

inline void refuse_to_run_alone(const Query& query) {
  fail("{} can be predicted, but not run alone; `fusesim run model` runs it in a model's layer", query.op->name);
}

}  // namespace fusesim
