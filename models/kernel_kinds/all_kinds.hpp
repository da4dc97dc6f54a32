#pragma once

#include <variant>

#include "fusesim/models/kernel_kinds/attention.hpp"
#include "fusesim/models/kernel_kinds/gather.hpp"
#include "fusesim/models/kernel_kinds/gemm.hpp"
#include "fusesim/models/kernel_kinds/host_function.hpp"
#include "fusesim/models/kernel_kinds/pointwise.hpp"
#include "fusesim/models/kernel_kinds/quantise.hpp"
#include "fusesim/models/kernel_kinds/rescale.hpp"
#include "fusesim/models/kernel_kinds/residual_norm.hpp"
#include "fusesim/models/kernel_kinds/sum.hpp"
#include "fusesim/models/kernel_kinds/swiglu.hpp"
#include "fusesim/models/kernel_kinds/transpose.hpp"

namespace fusesim {

/// A variant of every kind of kernel, and of `Others`.
template <typename... Others>
using KernelOr = std::variant<Gemm, Sum, Gather, ResidualNorm, SwiGlu, Quantise, Attention, Transpose, Rescale,
                              HostFunction, Others...>;

template <typename Work>
concept AnyKernel = requires(Symbols& symbols, const Work& work) {
  run_on(symbols, work);
};

/// Lists the fitted keys of every kind.
void add_kernel_figures(FigureTable& table);

}  // namespace fusesim
