#include <fmt/core.h>

#include "fusesim/models/kernel_kinds/recurrence.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/models/ops/single/modelled_kernel.hpp"

namespace fusesim {
namespace {
namespace linear_attention {

const RecurrentCall& call_of(const Query& query) { return query.options.get<RecurrentCall>(); }

void build(Builder& b, const Query& query) {
  launch_modelled(b, recurrent_kernel_names.at(static_cast<size_t>(call_of(query).kernel)),
                  [call = call_of(query)](const System& system) { return recurrent_cost(system, call); });
}

void read_flags(const Flags& flags, Query& query) {
  require_sizes(query);
  require_dimension(query, {"batch", "seq"});
  require_dimension(query, {"heads", "head-dim"});
  if (size_of(query.dtype) != 2) fail("--dtype: these kernels take fp16 or bf16");
  const auto& sizes = query.sizes;
  constexpr int most = 1 << 15;
  query.options.get<RecurrentCall>() = {
      parse_name<RecurrentKernel>(flags, "kernel", recurrent_kernel_names).value_or(RecurrentKernel::delta_rule),
      parse_choice(flags, "phase", {"prefill", "decode"}).value_or(sizes.at("seq") == 1 ? 1 : 0) == 1,
      sizes.at("batch"),
      sizes.at("seq"),
      sizes.at("heads"),
      parse_count(flags, "kv-heads", 1, most).value_or(sizes.at("heads")),
      sizes.at("head-dim"),
      parse_count(flags, "key-dim", 1, most).value_or(sizes.at("head-dim"))};
}

std::string heads_text(const RecurrentCall& call) {
  return fmt::format("{} heads of {} on {} of {}", call.heads, call.width, call.key_heads, call.key_width);
}

std::string kernel_name(const Query& query) {
  return fmt::format("{} {}", recurrent_kernel_names.at(static_cast<size_t>(call_of(query).kernel)),
                     call_of(query).decodes ? "decode" : "prefill");
}

Facts facts_of(const Query& query) {
  const RecurrentCall& call = call_of(query);
  return {
      {"shape", fmt::format("{}, {} x {} tokens, {}", kernel_name(query), call.batch, call.tokens, heads_text(call))}};
}

std::optional<FitGroup> fit_group(const Query& query) {
  if (call_of(query).kernel == RecurrentKernel::mamba_scan) return std::nullopt;
  return FitGroup{kernel_name(query), recurrent_figures_to_fit(call_of(query)), "head configurations", "tokens"};
}

Locus locate(const Query& query) {
  const RecurrentCall& call = call_of(query);
  return {kernel_name(query), fmt::format("{} x {}", call.decodes ? 1 : call.batch, heads_text(call)),
          real(call.batch * call.tokens)};
}

ClosedForm closed_form(const Query& query) {
  return [call = call_of(query)](const System& system) { return recurrent_cost(system, call).total(); };
}

std::vector<int64_t> head_configuration(const Query& query) {
  const RecurrentCall& call = call_of(query);
  return {call.heads, call.key_heads, call.width, call.key_width};
}

Traits traits_of(const Query& query) {
  return {.variant = kernel_name(query), .deciding_figure = recurrent_key(call_of(query)) + ".efficiency"};
}

}  // namespace linear_attention
}  // namespace

Op linear_attention_op() {
  using namespace linear_attention;
  return {
      .name = "linear-attention",
      .summary = "on one device: the convolution or the scan of a gated-delta or Mamba-2 layer",
      .example = "--kernel delta-rule --batch 4 --seq 2048 --heads 32 --kv-heads 16 --head-dim 128",
      .sizes = {"batch", "seq", "heads", "head-dim"},
      .shape_flags = {{"kernel", "KIND", "delta-conv, delta-rule (default), mamba-conv or mamba-scan"},
                      {"phase", "PHASE", "prefill, or decode (the default with --seq 1)"},
                      {"kv-heads"},
                      {"key-dim", "WIDTH", "of a key head, or Mamba-2's state size (default: --head-dim)"}},
      .build_for_one_rank = build,
      .schedules = {{"serial", build, "the kernel alone", "flash-linear-attention, mamba-ssm"}},
      .is_on_one_device = true,
      .read_flags = read_flags,
      .describe = facts_of,
      .require_runnable = refuse_to_run_alone,
      .traits = traits_of,
      .fitting = {.group = fit_group, .closed_form = closed_form, .locate = locate, .fold_key = head_configuration}};
}

}  // namespace fusesim
