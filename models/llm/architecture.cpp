#include "fusesim/models/llm/architecture.hpp"

namespace fusesim {

Architecture::AttentionWeights Architecture::attention_weights() const {
  const int64_t out = heads * value_width * hidden;
  if (!is_latent()) return {.qkv = hidden * (heads + 2 * key_heads) * head_width, .out = out};
  const int64_t queries = heads * head_width;
  return {hidden * ((latent.query_rank > 0 ? latent.query_rank : queries) + latent.key_rank + latent.rope),
          latent.query_rank * queries, latent.key_rank * heads * (head_width - latent.rope + value_width), out};
}

int64_t Architecture::vector_weights(Layer layer) const {
  const auto if_so = [](bool is_there, int64_t count) { return is_there ? count : 0; };
  const auto biases = [&](int64_t width) { return if_so(vectors.mlp_bias, (is_gated ? 2 : 1) * width + hidden); };
  const int64_t attention_vectors =
      latent.query_rank + latent.key_rank + if_so(vectors.qkv_bias, (heads + 2 * key_heads) * head_width) +
      if_so(vectors.out_bias, hidden) + if_so(vectors.head_norms, 2 * head_width) + if_so(vectors.sinks, heads);
  const int64_t mlp_vectors =
      !layer.has_experts
          ? biases(mlp_width)
          : experts.count * (biases(experts.width) + if_so(vectors.mlp_bias, 1)) + if_so(vectors.shared_gate, hidden);
  return (vectors.norm_bias ? 4 : 2) * hidden + attention_vectors + mlp_vectors;
}

int64_t Architecture::outer_weights() const {
  return ((is_tied ? 1 : 2) * vocabulary + positions + (vectors.norm_bias ? 2 : 1)) * hidden;
}

int64_t Architecture::active_weights(Layer layer) const {
  return attention_weights().total() +
         (layer.has_experts ? experts.count * hidden + mlp_weights(experts.top_k * experts.width + experts.shared_width)
                            : mlp_weights(mlp_width));
}

void Architecture::store_all_as(WeightFormat format) {
  for (Layer& layer : layers) {
    for (WeightFormat* each : layer.formats.all()) *each = format;
  }
  head_format = WeightFormat::plain(dtype);
}

int64_t Architecture::parameters() const {
  int64_t count = outer_weights();
  for (const Layer& layer : layers) {
    count += active_weights(layer) + vector_weights(layer);
    if (layer.has_experts) count += (experts.count - experts.top_k) * mlp_weights(experts.width);
  }
  return count;
}

}  // namespace fusesim
