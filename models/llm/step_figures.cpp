#include "fusesim/models/llm/step_figures.hpp"

#include "fusesim/models/routing/routing.hpp"

namespace fusesim {
namespace {

/// Bytes per parameter: Adam's two moments and the master weight, in fp32.
constexpr double optimiser_bytes = 12;

/// The requests of all micro-batches of a replica.
std::vector<Requests> whole_requests(const ModelStep& step) {
  std::vector<Requests> all = step.requests;
  all.back().batch = step.micro_batches;
  all.front().batch = step.batch;
  return all;
}

/// The activation elements per token that one rank produces in a layer, and keeps for the backward pass.
double activations_a_token(const ModelStep& step, const LayerKind& kind) {
  const Architecture& model = step.model;
  const double own_tokens = step.is_sequence_parallel ? 1.0 / step.tp : 1;
  const double norm_elements = 2 * real(model.hidden) * (1 + own_tokens);
  const double attention_elements = real((step.heads() + step.key_heads()) * (model.head_width + model.value_width));
  if (!kind.layer.has_experts)
    return norm_elements + attention_elements + (model.is_gated ? 3 : 2) * real(step.share_of(model.mlp_width));
  const Architecture::Experts& experts = model.experts;
  const double rows = real(experts.top_k) * (step.ep > 1 ? real(step.expert_slices()) / step.tp : 1);
  return norm_elements + attention_elements + 3 * real(experts.top_k * experts.width + experts.shared_width) / step.tp +
         2 * rows * real(model.hidden);
}

double cache_bytes(const ModelStep& step, const LayerKind& kind) {
  double tokens = 0;
  for (const Requests& some : whole_requests(step)) {
    const int64_t cached = some.queries > 1 ? some.queries : some.keys;
    tokens += real(some.batch) * real(kind.layer.has_window ? std::min(cached, step.model.window) : cached);
  }
  return tokens * real(step.cached_width()) * size_of(step.kv_dtype);
}

double staging_bytes(const ModelStep& step) {
  const double tokens = real(step.tokens());
  const double row = real(step.model.hidden) * size_of(step.model.dtype);
  // One buffer holds the gathered tokens, and one the partial sums.
  double bytes = step.tp > 1 ? 2 * tokens * row : 0;
  // Rows wait on their way out and on their way in.
  if (step.ep > 1) bytes += 2 * tokens / step.tp * real(step.model.experts.top_k * step.expert_slices()) * row;
  return bytes;
}

}  // namespace

LayerShare share_of(const ModelStep& step, const LayerKind& kind) {
  const Architecture& model = step.model;
  Architecture own = model;
  own.heads = step.heads();
  own.key_heads = step.key_heads();
  const Architecture::AttentionWeights attention = own.attention_weights();
  const Architecture::Formats& formats = kind.layer.formats;
  const Architecture::Experts& experts = model.experts;
  LayerShare share{.attention = real(attention.total()),
                   .mlp = real(model.mlp_weights(step.share_of(model.mlp_width))),
                   .unquantised = real(model.vector_weights(kind.layer))};
  if (kind.layer.has_experts) {
    share.mlp = real(model.mlp_weights(step.ep > 1 ? experts.shared_width : step.share_of(experts.shared_width)));
    if (step.shared_ranks > 0) share.mlp = 0;
    share.routed =
        real(kind.routing->slots_a_rank()) * real(model.mlp_weights(divide_up(experts.width, step.expert_slices())));
    share.unquantised += real(experts.count * model.hidden);
  }
  const auto bytes_of = [ups = model.is_gated ? 2 : 1](double elements, const MlpFormats& mlp) {
    return elements / (ups + 1) * (ups * mlp.up.stored_bytes() + mlp.down.stored_bytes());
  };
  share.bytes = real(attention.qkv) * formats.qkv.stored_bytes() +
                real(attention.query_up) * formats.query_up.stored_bytes() +
                real(attention.key_up) * formats.key_up.stored_bytes() +
                real(attention.out) * formats.out.stored_bytes() + bytes_of(share.mlp, formats.mlp) +
                bytes_of(share.routed, formats.experts) + share.unquantised * size_of(model.dtype);
  return share;
}

double outer_share_of(const ModelStep& step) {
  Architecture own = step.model;
  own.vocabulary = step.share_of(own.vocabulary);
  own.is_tied |= step.pp > 1;
  return real(own.outer_weights());
}

double optimised_share_of(const ModelStep& step) {
  const double replicas = step.is_fully_sharded ? step.dp : 1;
  const double expert_replicas = step.is_fully_sharded ? real(step.tp) * step.dp / step.expert_ranks() : 1;
  double count = outer_share_of(step) / replicas;
  for (const LayerKind& kind : step.kinds) {
    const LayerShare share = share_of(step, kind);
    count +=
        kind.count * ((share.attention + share.mlp + share.unquantised) / replicas + share.routed / expert_replicas);
  }
  return count;
}

std::vector<std::pair<const char*, double>> StepMemory::parts() const {
  return {{"weights", weights},     {"kv_cache", kv_cache},   {"activations", activations},
          {"gradients", gradients}, {"optimiser", optimiser}, {"staging", staging}};
}

StepMemory memory_of(const ModelStep& step) {
  const Architecture& model = step.model;
  const double element = size_of(model.dtype);
  const double tokens = real(step.tokens());
  StepMemory memory{.weights = outer_share_of(step) * element, .staging = staging_bytes(step)};
  // A pipeline's first stage has the embedding, which is then the larger.
  if (step.pp == 1)
    memory.weights -=
        real(step.share_of(model.vocabulary) * model.hidden) * (element - model.head_format.stored_bytes());
  double largest_layer = 0;
  double kept = 0;
  for (const LayerKind& kind : step.kinds) {
    const LayerShare share = share_of(step, kind);
    memory.weights += kind.count * share.bytes;
    largest_layer = std::max(
        largest_layer, share.attention + share.mlp + (step.expert_ranks() < step.tp * step.dp ? share.routed : 0));
    const double made = tokens * activations_a_token(step, kind) * element;
    memory.activations = std::max(memory.activations, made);
    kept +=
        kind.count *
        (step.recomputes ? tokens * real(model.hidden) * element / (step.is_sequence_parallel ? step.tp : 1) : made);
    if (!step.trains()) memory.kv_cache += kind.count * cache_bytes(step, kind);
  }
  if (!step.trains()) return memory;
  // The first stage holds a micro-batch for each stage before it takes one back. The last holds fp32 logits.
  const double logits = tokens * real(step.share_of(model.vocabulary)) * size_of(DType::fp32);
  memory.activations = kept * std::min(step.pp, step.micro_batches) + std::max(memory.activations, logits);
  memory.weights = memory.gradients = optimised_share_of(step) * element;
  memory.optimiser = optimised_share_of(step) * optimiser_bytes;
  // This layer's weights and gradients, and the next one's weights.
  if (step.is_fully_sharded && step.dp > 1) memory.staging += 3 * largest_layer * element;
  return memory;
}

double tokens_of(const ModelStep& step) {
  double tokens = 0;
  for (const Requests& some : whole_requests(step)) tokens += real(some.tokens());
  return tokens * step.dp;
}

double flops_of(const ModelStep& step) {
  const Architecture& model = step.model;
  const double tokens = tokens_of(step) / step.dp;
  const double predicted = step.trains() ? tokens : real(step.batch + (step.requests.size() > 1 ? 1 : 0));
  double flops = 2 * predicted * real(model.vocabulary * model.hidden);
  for (const Architecture::Layer& layer : model.layers) {
    flops += 2 * tokens * real(model.active_weights(layer));
    for (const Requests& some : whole_requests(step)) flops += step.attention(some, layer).flops() * step.tp;
  }
  return flops * step.dp * (step.trains() ? 3 : 1);
}

}  // namespace fusesim
