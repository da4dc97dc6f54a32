#pragma once

#include "fusesim/models/kernel_kinds/kernel.hpp"

namespace fusesim {

/// out = input times the scale of its block. `scales` is all of an fp32 buffer, and `out` is fp32.
struct Rescale {
  Region input;
  Region scales;
  Region out;

  static constexpr auto fields() {
    return std::tuple{read_field("input", &Rescale::input), read_field("scales", &Rescale::scales),
                      written_field("out", &Rescale::out)};
  }
};

inline constexpr KernelFunction rescaled_function{"the rescaled "};

inline Promise result_of(const Rescale& rescale, int rank) {
  return {rescale.out, {{rank, rescale.input, rank, rescale.scales, 1, &rescaled_function}}};
}

inline const char* shape_fault(const Rescale& rescale) {
  const auto& [input, scales, out] = rescale;
  return same_shape(input, out) && (out.empty() || !scales.empty()) ? nullptr : "rescales shapes that do not fit";
}

inline void run_on(Symbols& symbols, const Rescale& rescale) {
  symbols.apply(result_of(rescale, symbols.rank()), {rescale.input, rescale.scales});
}

}  // namespace fusesim
