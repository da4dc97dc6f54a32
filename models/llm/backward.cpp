#include "fusesim/models/llm/layer.hpp"
#include "fusesim/models/routing/routing.hpp"

namespace fusesim {
namespace {

/// A backward kernel reads the forward kernel's inputs and a gradient, and writes a gradient.
constexpr double passes_of_a_norm = 5;
constexpr double passes_of_an_activation = 5;

void backward_attention(const StepParts& parts, const LayerKind& kind) {
  Builder& b = parts.b;
  const AttentionShape shape = parts.step.attention(parts.step.requests.front(), kind.layer);
  const int64_t rows = shape.batch * shape.queries;
  const DType dtype = parts.model.dtype;
  Attention attention{shape, b.input("queries", rows, shape.heads * shape.width, dtype),
                      b.input("keys", rows, shape.key_heads * shape.width, dtype),
                      b.input("values", rows, shape.key_heads * shape.value_width, dtype),
                      b.input("attended gradient", rows, shape.heads * shape.value_width, dtype)};
  for (const Region& operand : {attention.queries, attention.keys, attention.values})
    attention.gradients.push_back(b.scratch("attention gradient", rows, operand.columns.size(), dtype));
  b.launch(Stream::main, "attention backward", attention);
  for (Promise& result : results_of(attention, b.rank())) b.promise(std::move(result));
}

/// The tokens' gradients travel and are multiplied as the tokens were. The weights' gradients stay on their ranks.
void backward_experts(const StepParts& parts, const LayerKind& kind) {
  const ModelStep& step = parts.step;
  const Routing& routing = *kind.routing;
  const double tokens = static_cast<double>(step.tokens() * parts.model.hidden) * size_of(parts.model.dtype);
  parts.experts("experts backward", kind, std::nullopt);
  if (step.ep == 1)
    parts.exchange("experts backward sum", "all-reduce", parts.tensor_group, tokens, parts.query.algorithm);
  const int64_t slots = routing.slots_a_rank();
  const int64_t width = divide_up(parts.model.experts.width, step.expert_slices());
  const int64_t rows = divide_up(routing.request().tokens * (routing.picks() + kind.experts.shared), slots);
  parts.embed(
      "expert weights backward", parts.alone,
      parts.part("grouped-gemm", {{"experts", slots}, {"m", slots * 3 * width}, {"n", parts.model.hidden}, {"k", rows}},
                 kind.layer.formats.experts.up.math));
}

}  // namespace

void backward_projection(const StepParts& parts, const Projection& projection) {
  const auto& [name, split, shape, format] = projection;
  const bool scatters = parts.step.is_sequence_parallel;
  const bool sums = split == WeightSplit::by_outputs;
  const std::string place = name + "-backward";
  parts.multiply({place, split, {shape.m, shape.k, shape.n}, format},
                 !sums      ? "ag-gemm"
                 : scatters ? "gemm-rs"
                            : "gemm-ar",
                 sums || (scatters && split == WeightSplit::by_inputs) ? parts.tensor_group : parts.alone,
                 parts.schedule_at(scatters ? place : "all-reduce-backward"));
  parts.multiply({name + " weight backward", split, {shape.n, shape.k, shape.m}, format}, "ag-gemm", parts.alone,
                 "serial");
}

void backward_layer(const StepParts& parts, const LayerKind& kind, const std::vector<Projection>& projections) {
  const ModelStep& step = parts.step;
  const double element = size_of(parts.model.dtype);
  const double own_tokens = static_cast<double>(step.tokens()) / (step.is_sequence_parallel ? step.tp : 1);
  for (size_t left = projections.size(); left > 0; --left) {
    const Projection* each = &projections[left - 1];
    if (each->split == WeightSplit::by_inputs || each->name == "router")
      parts.stream("norm backward", passes_of_a_norm * own_tokens * static_cast<double>(parts.model.hidden) * element);
    if (each->name == "router") backward_experts(parts, kind);
    backward_projection(parts, *each);
    if (each->name == "mlp-down")
      parts.stream("activation backward",
                   passes_of_an_activation * static_cast<double>(each->shape.m * each->shape.k) * element);
    if (each->name == "attention-out") backward_attention(parts, kind);
  }
}

}  // namespace fusesim
