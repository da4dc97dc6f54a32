#include "fusesim/models/llm/families.hpp"

namespace fusesim::llm {

/// Llama, with a factor on the embedding, the scores, each residual branch and the logits.
Tensor granite(Net& net, ConfigKeys& config) {
  const int64_t layers = config.required({"num_hidden_layers"}, most_layers);
  const int64_t hidden = config.required({"hidden_size"});
  const int64_t width = config.required({"intermediate_size"});
  const AttentionStyle attention = attention_of(config, hidden);
  const RopeStyle rope = rope_of(config, "full_attention", {});
  const NormStyle norm{config.number({"rms_norm_eps"}, 1e-6)};
  const double query_factor = config.number({"attention_multiplier"}, 1) * std::sqrt(real(attention.width));
  const double branch_factor = config.number({"residual_multiplier"}, 1);

  const Tensor embedded = net.embed("model.embed_tokens", config.required({"vocab_size"}, most_words), hidden);
  const Tensor first = embedded * config.number({"embedding_multiplier"}, 1);
  const Tensor last = net.layers("model.layers", layers, first, [&](Tensor x, int /*unused*/) {
    auto [q, k, v] = net.queries_keys_values(net.norm("input_layernorm", x, norm), attention);
    std::tie(q, k) = net.rotate(q * query_factor, k, rope);
    Tensor y = net.linear("attention-out", "self_attn.o_proj", net.attend(q, k, v), hidden, attention.has_bias);
    x = x + y * branch_factor;
    y = net.mlp(net.norm("post_attention_layernorm", x, norm), width, {.has_bias = config.is("mlp_bias")});
    return x + y * branch_factor;
  });
  return net.head("lm_head", net.norm("model.norm", last, norm), config.is("tie_word_embeddings")) *
         (1 / config.number({"logits_scaling"}, 1));
}

}  // namespace fusesim::llm
