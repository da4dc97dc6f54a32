#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {
namespace pointwise_kernel {

Pointwise kind_of(const Query& query) { return query.options.get<Pointwise>(); }
const char* kind_name(const Query& query) { return pointwise_names.at(static_cast<size_t>(kind_of(query))); }

/// Only the activation is computed. The other two move as many bytes as the real ones, and leave the values as they
/// are.
void build(Builder& b, const Query& query) {
  const bool gates = kind_of(query) == Pointwise::activation;
  const Region out = b.output("out", query.sizes.at("tokens"), query.sizes.at("hidden"), query.dtype);
  const Region input = b.input("input", out.rows.end, out.columns.end * (gates ? 2 : 1), query.dtype);
  const char* label = kind_name(query);
  const double bytes = b.bytes_of(input) + b.bytes_of(out);
  gates ? b.launch(label, SwiGlu{input, out}, kind_of(query), bytes)
        : b.launch(label, Sum{{input}, out}, kind_of(query), bytes);
  b.promise(out, {{.input = input, .function = gates ? &swiglu_function : nullptr}});
}

void read_flags(const Flags& flags, Query& query) {
  if (!is_wide_float(query.dtype)) fail("--dtype: these kernels take fp32, fp16 or bf16");
  query.options.get<Pointwise>() = static_cast<Pointwise>(
      parse_choice(flags, "kernel", {pointwise_names.begin(), pointwise_names.end()}).value_or(0));
}

Traits traits_of(const Query& query) {
  return {.variant = kind_name(query), .deciding_figure = fmt::format("pointwise.{}.efficiency", kind_name(query))};
}

ClosedForm closed_form(const Query& query) {
  const int64_t tokens = query.sizes.at("tokens");
  const Pointwise kind = kind_of(query);
  const double bytes =
      (kind == Pointwise::activation ? 3 : 2) * real(tokens * query.sizes.at("hidden")) * size_of(query.dtype);
  return [=](const System& system) { return pointwise_cost(system, kind, bytes, tokens).total(); };
}

Locus locate(const Query& query) {
  return {kind_name(query), fmt::format("{} wide", query.sizes.at("hidden")), real(query.sizes.at("tokens"))};
}

Fitting fitting() {
  return {.group =
              [](const Query& /*unused*/) {
                return FitGroup{"norms and activations", pointwise_figures_to_fit(), "token counts", "tokens"};
              },
          .closed_form = closed_form,
          .locate = locate,
          .fold_key = [](const Query& query) { return std::vector{query.sizes.at("tokens")}; }};
}

}  // namespace pointwise_kernel
}  // namespace

Op pointwise_op() {
  using namespace pointwise_kernel;
  return {.name = "pointwise",
          .summary = "on one device: a norm without a residual, a gated activation, or a rotary embedding",
          .example = "--kernel activation --tokens 4096 --hidden 3584",
          .sizes = {"tokens", "hidden"},
          .shape_flags = {{"tokens"}, {"kernel", "KIND", "norm, activation or rope"}, {"hidden"}},
          .build_for_one_rank = build,
          .schedules = {{"serial", build, "the kernel alone", "vLLM"}},
          .is_on_one_device = true,
          .read_flags = read_flags,
          .traits = traits_of,
          .fitting = fitting()};
}

}  // namespace fusesim
