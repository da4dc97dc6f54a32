#pragma once

#include "fusesim/models/kernel_kinds/kernel.hpp"

namespace fusesim {

struct Transpose {
  Region input;
  Region out;

  static constexpr auto fields() {
    return std::tuple{read_field("input", &Transpose::input), written_field("out", &Transpose::out)};
  }
};

inline constexpr KernelFunction transposed_function{"the transposed "};

inline Promise result_of(const Transpose& transpose, int rank) {
  return {transpose.out, {{.rank = rank, .input = transpose.input, .function = &transposed_function}}};
}

inline const char* shape_fault(const Transpose& transpose) {
  return same_shape(transpose.input, {0, transpose.out.columns, transpose.out.rows}) ? nullptr
                                                                                     : "transposes into another shape";
}

inline void run_on(Symbols& symbols, const Transpose& transpose) {
  symbols.apply(result_of(transpose, symbols.rank()), {transpose.input});
}

}  // namespace fusesim
