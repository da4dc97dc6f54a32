#pragma once

#include <string>
#include <vector>

#include "fusesim/models/kernel_kinds/attention.hpp"

// The cost of attention whose shape is sparse: an indexer scores the keys, and each query gathers its best.

namespace fusesim {

/// The name of the call's figures, as in "sparse_attention.decode".
std::string sparse_attention_key(const AttentionCall& call);
std::vector<FreeFigure> sparse_attention_figures_to_fit(const AttentionCall& call);
void add_sparse_attention_figures(FigureTable& table);

/// `passes` is the work over that of a forward pass.
KernelCost sparse_attention_cost(const System& system, const AttentionCall& call, double passes);

}  // namespace fusesim
