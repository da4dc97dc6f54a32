#pragma once

#include "fusesim/models/hardware/figure.hpp"
#include "fusesim/models/kernel_kinds/kernel.hpp"

// The fitted speeds of an engine's small kernels. Any task that streams through memory may be timed as one of them.

namespace fusesim {

/// Kernels that work token by token.
enum class Pointwise : uint8_t { norm, activation, rope };

inline constexpr std::array pointwise_names{"norm", "activation", "rope"};

void add_pointwise_figures(FigureTable& table);
std::vector<FreeFigure> pointwise_figures_to_fit();

KernelCost pointwise_cost(const System& system, Pointwise kind, double bytes, int64_t rows);

}  // namespace fusesim
