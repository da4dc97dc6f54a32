#pragma once

#include "fusesim/models/kernel_kinds/kernel.hpp"

namespace fusesim {

/// out = input / scale. A row's scale is its largest magnitude over that of the output's dtype, or 1 for a row of
/// zeros.
template <typename Box>
struct QuantiseOf {
  static constexpr const char* name = "quantise";

  Box input;
  Box out;
  Box scales;  ///< Rows of a buffer with one fp32 column.

  static constexpr auto fields() {
    return std::tuple{read_field("input", &QuantiseOf::input), written_field("out", &QuantiseOf::out),
                      written_field("scales", &QuantiseOf::scales)};
  }
};

using Quantise = QuantiseOf<Region>;

inline constexpr KernelFunction quantised_function{"the quantised "};
inline constexpr KernelFunction scale_function{"the scale of "};

inline const char* shape_fault(const Quantise& quantise) {
  const auto& [input, out, scales] = quantise;
  return same_shape(input, out) && same_shape(scales, out.with_columns({0, 1})) ? nullptr
                                                                                : "quantises shapes that differ";
}

inline void run_on(Symbols& symbols, const Quantise& quantise) {
  const auto& [input, out, scales] = quantise;
  symbols.apply({out, {{.rank = symbols.rank(), .input = input, .function = &quantised_function}}}, {input});
  symbols.apply({scales, {{.rank = symbols.rank(), .input = input, .function = &scale_function}}}, {input});
}

}  // namespace fusesim
