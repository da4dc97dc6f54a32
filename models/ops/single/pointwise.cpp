#include "fusesim/models/ops/flag_reading.hpp"

namespace fusesim {
namespace {
namespace pointwise_kernel {

/// Only the activation is computed. The other two move as many bytes as the real ones, and leave the values as they
/// are.
void build(Builder& b, const Query& query) {
  const bool gates = query.pointwise == Pointwise::activation;
  const Region out = b.output("out", query.sizes.at("tokens"), query.sizes.at("hidden"), query.dtype);
  const Region input = b.input("input", out.rows.end, out.columns.end * (gates ? 2 : 1), query.dtype);
  const char* label = pointwise_names.at(static_cast<size_t>(query.pointwise));
  const double bytes = b.bytes_of(input) + b.bytes_of(out);
  gates ? b.launch(label, SwiGlu{input, out}, query.pointwise, bytes)
        : b.launch(label, Sum{{input}, out}, query.pointwise, bytes);
  b.promise(out, {{.input = input, .function = gates ? &swiglu_function : nullptr}});
}

}  // namespace pointwise_kernel
}  // namespace

Op pointwise_op() {
  using namespace pointwise_kernel;
  return {.name = "pointwise",
          .summary = "on one device: a norm without a residual, a gated activation, or a rotary embedding",
          .example = "--kernel activation --tokens 4096 --hidden 3584",
          .sizes = {"tokens", "hidden"},
          .flags = {"kernel"},
          .build_for_one_rank = build,
          .schedules = {{"serial", build, "the kernel alone", "vLLM"}},
          .read_flags = [](const Flags& flags, Query& query) {
            if (!is_wide_float(query.dtype)) fail("--dtype: these kernels take fp32, fp16 or bf16");
            query.pointwise = static_cast<Pointwise>(
                parse_choice(flags, "kernel", {pointwise_names.begin(), pointwise_names.end()}).value_or(0));
          }};
}

}  // namespace fusesim
