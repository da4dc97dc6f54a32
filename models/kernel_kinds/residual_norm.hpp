#pragma once

#include "fusesim/models/kernel_kinds/kernel.hpp"

namespace fusesim {

/// residual_out = z = input + residual; out = z / sqrt(mean(z^2) + epsilon) x weight, row by row.
template <typename Box>
struct NormOf {
  static constexpr const char* name = "norm";

  Box input;
  Box residual;
  Box weight;
  Box residual_out;
  Box out;

  static constexpr auto fields() {
    return std::tuple{read_field("input", &NormOf::input), read_field("residual", &NormOf::residual),
                      read_field("weight", &NormOf::weight), written_field("residual_out", &NormOf::residual_out),
                      written_field("out", &NormOf::out)};
  }
};

inline constexpr float usual_epsilon = 1e-6F;

struct ResidualNorm : NormOf<Region> {
  float epsilon = 0;
};

inline constexpr KernelFunction norm_function{"the norm of ", /*has_epsilon=*/true};

inline const char* shape_fault(const ResidualNorm& norm) {
  const auto fits = [&](const Region& region) { return same_shape(region, norm.input); };
  const bool all_fit = fits(norm.residual) && fits(norm.residual_out) && fits(norm.out) &&
                       same_shape(norm.weight, norm.input.with_rows({0, 1}));
  return all_fit ? nullptr : "normalises shapes that differ";
}

inline void run_on(Symbols& symbols, const ResidualNorm& norm) {
  const int rank = symbols.rank();
  symbols.sum({norm.input, norm.residual}, norm.residual_out);
  symbols.apply({norm.out, {{rank, norm.residual_out, rank, norm.weight, 1, &norm_function, norm.epsilon}}},
                {norm.residual_out});
}

/// A norm gives each row to one SM, so few rows cannot fill the memory.
inline KernelCost cost_of(const ResidualNorm& norm, const KernelContext& context) {
  KernelCost cost = streaming_cost(context.system, context.bytes);
  if (const int64_t rows = norm.out.rows.size(); rows > 0)
    cost.busy += Seconds(context.bytes / real(rows) / context.system.device.row_rate());
  return cost;
}

}  // namespace fusesim
