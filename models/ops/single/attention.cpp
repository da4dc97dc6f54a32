#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {
namespace attention_kernel {

const AttentionCall& call_of(const Query& query) { return query.options.get<AttentionCall>(); }

void build(Builder& b, const Query& query) {
  const AttentionShape& shape = call_of(query).shape;
  const int64_t tokens = shape.batch * shape.queries;
  const Attention attention{
      shape, b.input("queries", tokens, shape.heads * shape.width, query.dtype),
      b.input("keys", shape.batch * shape.keys, shape.key_heads * shape.width, call_of(query).key_dtype),
      b.input("values", shape.batch * shape.keys, shape.key_heads * shape.width, call_of(query).key_dtype),
      b.output("out", tokens, shape.heads * shape.width, query.out_dtype)};
  b.launch(Stream::main, "attention", attention);
  b.promise(results_of(attention, b.rank()).front());
}

void read_flags(const Flags& flags, Query& query) {
  require_sizes(query);
  auto& sizes = query.sizes;
  constexpr int most = 1 << 30;
  sizes["kv-heads"] = parse_count(flags, "kv-heads", 1, most).value_or(sizes.at("heads"));
  sizes["kv-seq"] = parse_count(flags, "kv-seq", 1, most).value_or(sizes.at("seq"));
  require_dimension(query, {"batch", "kv-seq"});
  require_dimension(query, {"batch", "seq"});
  require_dimension(query, {"heads", "head-dim"});
  auto& call = query.options.get<AttentionCall>();
  call.shape = {sizes.at("batch"),
                sizes.at("seq"),
                sizes.at("kv-seq"),
                sizes.at("heads"),
                sizes.at("kv-heads"),
                sizes.at("head-dim"),
                sizes.at("head-dim"),
                parse_count(flags, "sliding-window", 0, most).value_or(0),
                parse_yes_or_no(flags, "causal").value_or(true)};
  call.dtype = query.dtype;
  call.key_dtype = parse_flag(flags, "kv-dtype", parse_dtype).value_or(query.dtype);
  const AttentionShape& shape = call_of(query).shape;
  if (is_integer(query.dtype)) fail("--dtype: attention takes floats");
  if (const System& system = *query.system; system.device.peak(query.dtype) == 0) {
    fail("--dtype: {} cannot multiply {}; for a cache of it, give --dtype bf16 --kv-dtype {}", system.name,
         name_of(query.dtype), name_of(query.dtype));
  }
  if (shape.heads % shape.key_heads != 0)
    fail("--kv-heads: {} does not divide the {} heads", shape.key_heads, shape.heads);
  if (shape.causal && shape.queries > shape.keys) fail("--kv-seq: {} causal queries need as many keys", shape.queries);
}

Facts facts_of(const Query& query) {
  const AttentionShape& shape = call_of(query).shape;
  return {{"shape", fmt::format("{} x {} queries on {} keys, {} heads of {} on {}", shape.batch, shape.queries,
                                shape.keys, shape.heads, shape.width, shape.key_heads)}};
}

Traits traits_of(const Query& query) {
  const size_t family = call_of(query).family();
  return {.variant = attention_names.at(family), .deciding_figure = attention_key(family) + ".efficiency"};
}

FitGroup fit_group(const Query& query) {
  const size_t family = call_of(query).family();
  return {.name = fmt::format("attention {}", attention_names.at(family)),
          .figures = attention_figures_to_fit(family),
          .held_back = "head configurations",
          .size_name = "keys",
          .correction = attention_key(family)};
}

Locus locate(const Query& query) {
  const AttentionShape& shape = call_of(query).shape;
  return {fit_group(query).name,
          fmt::format("{} x {} / {} heads of {}, window {}", shape.batch, shape.heads, shape.key_heads, shape.width,
                      shape.window),
          real(shape.keys)};
}

/// Knots at powers of two keep the correction's table small.
std::array<double, 3> correction_point(const Query& query) {
  const auto [problems, keys, width] = call_of(query).point();
  return {std::exp2(std::round(std::log2(problems))), std::exp2(std::round(std::log2(keys))), width};
}

ClosedForm closed_form(const Query& query) {
  return [call = call_of(query)](const System& system) { return attention_cost(system, call).total(); };
}

std::vector<int64_t> head_configuration(const Query& query) {
  const AttentionShape& shape = call_of(query).shape;
  return {shape.heads, shape.key_heads, shape.width};
}

Fitting fitting() {
  return {.group = fit_group,
          .closed_form = closed_form,
          .locate = locate,
          .fold_key = head_configuration,
          .flops = [](const Query& query) { return call_of(query).shape.flops(); },
          .correction_point = correction_point};
}

}  // namespace attention_kernel
}  // namespace

Op attention_op() {
  using namespace attention_kernel;
  return {.name = "attention",
          .summary = "on one device: each of --seq queries of a sequence attends to its keys",
          .example = "--batch 4 --seq 2048 --heads 8 --kv-heads 1 --head-dim 128",
          .sizes = {"batch", "seq", "heads", "head-dim"},
          .shape_flags = {{"batch", "COUNT", "sequences: over all ranks, or for a model on each data-parallel replica"},
                          {"seq", "COUNT", "tokens of each; for a model that decodes, of its context"},
                          {"kv-seq", "COUNT", "keys of each sequence (default: --seq)"},
                          {"kv-heads", "COUNT", "default: --heads"},
                          {"head-dim", "WIDTH", "of a head"},
                          {"causal", "yes|no", "default yes"},
                          {"sliding-window", "COUNT", "a query sees only its last so many keys"},
                          {"kv-dtype", "DTYPE", "of the keys and values"},
                          {"heads", "COUNT", "attention heads of each rank"}},
          .build_for_one_rank = build,
          .schedules = {{"serial", build, "attention alone", "FlashAttention, TensorRT-LLM"}},
          .is_on_one_device = true,
          .read_flags = read_flags,
          .describe = facts_of,
          .traits = traits_of,
          .fitting = fitting()};
}

}  // namespace fusesim
