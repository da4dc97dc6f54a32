#pragma once

#include "fusesim/models/kernel_kinds/kernel.hpp"

namespace fusesim {

/// A small kernel that is given by its formula, such as a rotary embedding. It is timed by its bytes. Executors have no
/// device code for it, and evaluate the formula on the host.
struct HostFunction {
  std::vector<Region> inputs;
  std::vector<Region> outputs;
  /// Set only when promises are wanted.
  std::function<std::vector<Doubles>(const std::vector<Doubles>& inputs)> evaluate{};
  std::function<KernelCost(const System&)> cost{};  ///< Set for a kernel whose bytes do not tell its time.

  static constexpr auto fields() {
    return std::tuple{read_field("inputs", &HostFunction::inputs), written_field("outputs", &HostFunction::outputs)};
  }
};

inline const char* shape_fault(const HostFunction& function) { return function.evaluate ? nullptr : "has no formula"; }

inline KernelCost cost_of(const HostFunction& function, const KernelContext& context) {
  return function.cost ? function.cost(context.system) : streaming_cost(context.system, context.bytes);
}

inline std::vector<Promise> results_of(const HostFunction& function, int rank) {
  static constexpr KernelFunction named{"a function into "};
  return results_of(named, {function.inputs, function.outputs, {}, function.evaluate}, rank);
}

inline void run_on(Symbols& symbols, const HostFunction& function) {
  for (const Promise& result : results_of(function, symbols.rank())) symbols.apply(result, function.inputs);
}

}  // namespace fusesim
