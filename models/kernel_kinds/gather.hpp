#pragma once

#include "fusesim/models/kernel_kinds/kernel.hpp"

namespace fusesim {

/// Row r of `out` is the sum of `width` rows of `source`, each times its factor. `rows` lists them from index r x
/// `width` on, relative to the source's first row; `no_row` adds nothing. The lists are filled only when promises are
/// wanted.
struct Gather {
  static constexpr int32_t no_row = -1;

  Region source;
  Region out;
  int width = 1;
  std::vector<int32_t> rows;
  std::vector<float> factors;  ///< If empty, all factors are 1.

  static constexpr auto fields() {
    return std::tuple{read_field("source", &Gather::source), written_field("out", &Gather::out)};
  }
  Region source_row(int32_t row) const { return source.with_rows(Range{row, row + 1}.shifted(source.rows.begin)); }
};

inline KernelOperands accesses_of(const Gather& gather) {
  KernelOperands accesses{.written = {gather.out}};
  for (const int32_t row : gather.rows) {
    if (row != Gather::no_row) accesses.read.push_back(gather.source_row(row));
  }
  return accesses;
}

inline double traffic_of(const Gather& gather, std::span<const Buffer> buffers) {
  return (gather.width + 1) * bytes_in(buffers, gather.out);
}

inline const char* shape_fault(const Gather& gather) {
  if (gather.source.columns.size() != gather.out.columns.size()) return "gathers rows of another length";
  if (gather.width <= 0 || std::ssize(gather.rows) != gather.width * gather.out.rows.size() ||
      (!gather.factors.empty() && gather.factors.size() != gather.rows.size()))
    return "does not list as many rows as it writes";
  const auto exists = [&](int32_t row) { return row >= Gather::no_row && row < gather.source.rows.size(); };
  return std::ranges::all_of(gather.rows, exists) ? nullptr : "gathers a row that its source does not have";
}

inline void run_on(Symbols& symbols, const Gather& gather) {
  std::vector<std::pair<Region, double>> terms;
  for (int64_t row = 0; row < gather.out.rows.size(); ++row) {
    terms.clear();
    for (int64_t at = row * gather.width; at < (row + 1) * gather.width; ++at) {
      if (gather.rows[at] != Gather::no_row)
        terms.emplace_back(gather.source_row(gather.rows[at]), gather.factors.empty() ? 1 : gather.factors[at]);
    }
    symbols.weighted_sum(terms, gather.out.with_rows(Range{row, row + 1}.shifted(gather.out.rows.begin)));
  }
}

}  // namespace fusesim
