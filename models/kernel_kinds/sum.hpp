#pragma once

#include "fusesim/models/kernel_kinds/kernel.hpp"

namespace fusesim {

/// out = the sum of the terms. With one term that is a copy, and with none it clears.
template <typename Box>
struct SumOf {
  static constexpr const char* name = "sum";

  std::vector<Box> terms;
  Box out;

  static constexpr auto fields() {
    return std::tuple{read_field("terms", &SumOf::terms), written_field("out", &SumOf::out)};
  }
};

using Sum = SumOf<Region>;

inline const char* shape_fault(const Sum& sum) {
  const auto fits = [&](const Region& term) { return same_shape(term, sum.out); };
  return std::ranges::all_of(sum.terms, fits) ? nullptr : "adds shapes that differ";
}

inline void run_on(Symbols& symbols, const Sum& sum) { symbols.sum(sum.terms, sum.out); }

}  // namespace fusesim
