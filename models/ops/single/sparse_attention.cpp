#include "fusesim/models/kernel_kinds/sparse_attention.hpp"

#include <fmt/core.h>

#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/single/modelled_kernel.hpp"

// The attention module of DeepSeek-V3.2 and GLM-5. Its tables time the projections too, so the op has them.

namespace fusesim {
namespace {
namespace sparse_module {

// The two models share these sizes.
constexpr int64_t key_rank = 512;
constexpr int64_t rope_width = 64;
constexpr int64_t index_width = 128;

/// A norm of the queries' latents, one of the keys', and the rotary embedding.
constexpr int small_kernels = 3;

struct Module {
  AttentionCall call;
  GemmTypes types;
  std::vector<GemmShape> projections;
  std::vector<GroupedShape> by_heads;

  /// All but the indexer and attention itself.
  KernelCost cost_of_projections(const System& system) const {
    KernelCost all{.busy = small_kernels * system.device.kernel_latency, .sms = real(system.device.sms)};
    for (const GemmShape& shape : projections) all.busy += gemm_cost(system, shape, types).total();
    for (const GroupedShape& shape : by_heads) all.busy += batched_gemm_cost(system, shape, {}).total();
    return all;
  }
};

const Module& module_of(const Query& query) { return query.options.get<Module>(); }

void build(Builder& b, const Query& query) {
  const Module& module = module_of(query);
  launch_modelled(b, "projections", [module](const System& system) { return module.cost_of_projections(system); });
  launch_modelled(b, "attention", [module](const System& system) { return attention_cost(system, module.call); });
}

void read_flags(const Flags& flags, Query& query) {
  require_sizes(query);
  auto& sizes = query.sizes;
  constexpr int widest = 1 << 15;
  const auto width = [&](const char* name, int usual) { return parse_count(flags, name, 1, widest).value_or(usual); };
  sizes["kv-seq"] = parse_count(flags, "kv-seq", 1, 1 << 30).value_or(sizes.at("seq"));
  if (sizes.at("seq") > sizes.at("kv-seq")) fail("--kv-seq: {} causal queries need as many keys", sizes.at("seq"));
  require_dimension(query, {"batch", "kv-seq"});
  const int64_t tokens = sizes.at("batch") * sizes.at("seq");
  const int64_t heads = width("heads", 1);
  const int64_t query_rank = width("query-rank", 1536);
  const int64_t head = parse_count(flags, "head-dim", rope_width + 1, widest).value_or(192);
  const int64_t value = width("value-dim", 128);
  const Sparsity sparse{1, width("top-k", 2048), width("index-heads", 64), index_width};
  const AttentionShape shape{.batch = sizes.at("batch"),
                             .queries = sizes.at("seq"),
                             .keys = sizes.at("kv-seq"),
                             .heads = heads,
                             .width = key_rank + rope_width,
                             .value_width = key_rank,
                             .latent = true,
                             .sparse = sparse};
  const int64_t hidden = sizes.at("hidden");
  const std::vector rows(heads, tokens);
  query.options.get<Module>() = {{shape, DType::bf16, parse_flag(flags, "kv-dtype", parse_dtype).value_or(DType::bf16)},
                                 query.gemm_types(),
                                 {{tokens, query_rank + key_rank + rope_width + index_width, hidden},
                                  {tokens, heads * head + sparse.index_heads * index_width, query_rank},
                                  {tokens, hidden, heads * value}},
                                 {{key_rank, head - rope_width, rows}, {value, key_rank, rows}}};
}

Facts facts_of(const Query& query) {
  const AttentionShape& shape = module_of(query).call.shape;
  return {{"shape", fmt::format("{} x {} queries on the best {} of {} keys, {} heads", shape.batch, shape.queries,
                                shape.sparse.value().top_k, shape.keys, shape.heads)}};
}

std::string kernel_name(const Query& query) {
  const std::string key = sparse_attention_key(module_of(query).call);
  return "sparse attention " + key.substr(key.find('.') + 1);
}

std::optional<FitGroup> fit_group(const Query& query) {
  return FitGroup{kernel_name(query), sparse_attention_figures_to_fit(module_of(query).call), "head configurations",
                  "keys"};
}

Locus locate(const Query& query) {
  const AttentionShape& shape = module_of(query).call.shape;
  return {kernel_name(query),
          fmt::format("{} x {} heads, {} wide, {}", shape.batch, shape.heads, query.sizes.at("hidden"),
                      name_of(query.dtype)),
          real(shape.keys)};
}

ClosedForm closed_form(const Query& query) {
  return [module = module_of(query)](const System& system) {
    return module.cost_of_projections(system).total() + attention_cost(system, module.call).total();
  };
}

std::vector<int64_t> head_configuration(const Query& query) {
  return {query.sizes.at("heads"), query.sizes.at("hidden")};
}

Traits traits_of(const Query& query) {
  return {.variant = kernel_name(query),
          .deciding_figure = sparse_attention_key(module_of(query).call) + ".efficiency"};
}

}  // namespace sparse_module
}  // namespace

Op sparse_attention_op() {
  using namespace sparse_module;
  return {
      .name = "sparse-attention",
      .summary = "on one device: DeepSeek's sparse attention, with its projections and its indexer",
      .example = "--batch 64 --seq 1 --kv-seq 32768 --heads 128 --hidden 7168 --dtype fp8-block",
      .sizes = {"batch", "seq", "heads", "hidden"},
      .shape_flags = {{"kv-seq"},
                      {"head-dim", "WIDTH", "of a head's queries (default 192)"},
                      {"value-dim", "WIDTH", "of a head's values (default 128)"},
                      {"query-rank", "WIDTH", "of the queries' latent (default 1536)"},
                      {"index-heads", "COUNT", "of the indexer (default 64)"},
                      {"top-k", "COUNT", "keys that a query reads (default 2048)"},
                      {"kv-dtype"}},
      .build_for_one_rank = build,
      .schedules = {{"serial", build, "the module alone", "FlashMLA and DeepGEMM in vLLM"}},
      .multiplies = true,
      .is_on_one_device = true,
      .read_flags = read_flags,
      .describe = facts_of,
      .require_runnable = refuse_to_run_alone,
      .traits = traits_of,
      .fitting = {.group = fit_group, .closed_form = closed_form, .locate = locate, .fold_key = head_configuration}};
}

}  // namespace fusesim
