#include "fusesim/models/ops/moe/expert_kernel.hpp"

#include "fusesim/base/error.hpp"

namespace fusesim {
namespace {

/// The layer's two GEMMs, with its rows spread evenly.
Seconds even_layer_time(const Query& query, ExpertKernel kernel) {
  const int64_t rows = query.sizes.at("tokens") * query.sizes.at("top-k");
  const int64_t experts = std::min(rows, query.sizes.at("experts"));
  const auto time = [&](int64_t n, int64_t k) {
    const GroupedShape shape{n, k, std::vector(experts, divide_up(rows, experts)), masked_alignment, kernel};
    return grouped_gemm_cost(*query.system, shape, {query.dtype, query.out_dtype}).total();
  };
  const int64_t hidden = query.sizes.at("hidden");
  return time(2 * query.sizes.at("ffn"), hidden) + time(hidden, query.sizes.at("ffn"));
}

}  // namespace

ExpertKernel expert_kernel(const Query& query, int ranks) {
  const ExpertOptions& options = expert_options(query);
  const auto has_figures = [&](ExpertKernel kernel) {
    return query.system->basis.contains(grouped_prefix(kernel, query.dtype) + "efficiency");
  };
  if (options.formats && options.formats->up.is_widened() && has_figures(ExpertKernel::widening))
    return ExpertKernel::widening;
  if (!has_figures(ExpertKernel::engine)) return ExpertKernel::tuned;
  if (options.kernel) return *options.kernel;
  if (ranks > 1) return ExpertKernel::tuned;
  const bool is_faster =
      query.system->basis.at(grouped_prefix(ExpertKernel::engine, query.dtype) + "efficiency") == Basis::measured &&
      even_layer_time(query, ExpertKernel::engine) < even_layer_time(query, ExpertKernel::tuned);
  return is_faster ? ExpertKernel::engine : query.system->library.local_experts;
}

Gemm expert_gemm(const Query& query, Launches launches) {
  const int ranks = query.placement.ranks;
  const bool is_packed = launches == Launches::each && ranks > 1 && expert_options(query).dispatch == Dispatch::normal;
  return {.grouped = true,
          .alignment = is_packed ? packed_alignment : masked_alignment,
          .kernel = expert_kernel(query, ranks),
          .may_widen = !expert_options(query).kernel};
}

void refuse_integer_experts(const Query& query) {
  if (is_integer(query.dtype))
    fail("--dtype: integer weights would need scales here; this can be predicted, but not run");
}

}  // namespace fusesim
