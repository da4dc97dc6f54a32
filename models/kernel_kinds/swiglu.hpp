#pragma once

#include "fusesim/models/kernel_kinds/kernel.hpp"

namespace fusesim {

/// out = gate x sigmoid(gate) x up, where the input's left half is the gate and its right half the up.
struct SwiGlu {
  Region input;
  Region out;

  static constexpr auto fields() {
    return std::tuple{read_field("input", &SwiGlu::input), written_field("out", &SwiGlu::out)};
  }
};

inline constexpr KernelFunction swiglu_function{"SwiGLU of "};

inline Promise result_of(const SwiGlu& swiglu, int rank) {
  return {swiglu.out, {{.rank = rank, .input = swiglu.input, .function = &swiglu_function}}};
}

inline const char* shape_fault(const SwiGlu& swiglu) {
  return same_shape(swiglu.input, swiglu.out.with_columns({0, 2 * swiglu.out.columns.size()}))
             ? nullptr
             : "does not halve its rows";
}

inline void run_on(Symbols& symbols, const SwiGlu& swiglu) {
  symbols.apply(result_of(swiglu, symbols.rank()), {swiglu.input});
}

}  // namespace fusesim
