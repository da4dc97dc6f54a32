#pragma once

#include "fusesim/models/schedule/schedule.hpp"

namespace fusesim::kernels {

/// Row by row.
using Doubles = std::vector<double>;

/// By plain loops. From the queries, keys and values it gives the output; from those and the output's gradient, their
/// three gradients.
std::vector<Doubles> plain_attention(const AttentionShape& shape, const std::vector<Doubles>& operands);

}  // namespace fusesim::kernels
