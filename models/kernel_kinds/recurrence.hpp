#pragma once

#include <array>
#include <string>
#include <vector>

#include "fusesim/models/hardware/figure.hpp"
#include "fusesim/models/kernel_kinds/kernel.hpp"

// The costs of linear attention: a short convolution along each sequence, and then a scan that carries a state of fixed
// size. Their tasks are host functions.

namespace fusesim {

enum class RecurrentKernel : uint8_t { delta_conv, delta_rule, mamba_conv, mamba_scan };
inline constexpr std::array recurrent_kernel_names{"delta-conv", "delta-rule", "mamba-conv", "mamba-scan"};

/// In Mamba-2 the key heads are the groups, and their width is the state's size.
struct RecurrentCall {
  RecurrentKernel kernel = RecurrentKernel::delta_rule;
  bool decodes = false;
  int64_t batch = 1;
  int64_t tokens = 1;  ///< The new ones of each sequence.
  int64_t heads = 1;
  int64_t key_heads = 1;
  int64_t width = 1;
  int64_t key_width = 1;
};

/// The name of the call's figures, as in "linear_attention.delta-rule.decode".
std::string recurrent_key(const RecurrentCall& call);
std::vector<FreeFigure> recurrent_figures_to_fit(const RecurrentCall& call);
void add_recurrent_figures(FigureTable& table);

KernelCost recurrent_cost(const System& system, const RecurrentCall& call);

}  // namespace fusesim
