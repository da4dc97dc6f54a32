#include "fusesim/models/llm/families.hpp"

namespace fusesim::llm {

/// Norms follow attention and the MLP, and those of the queries and keys span all heads.
Tensor olmo2(Net& net, ConfigKeys& config) {
  const int64_t layers = config.required({"num_hidden_layers"}, most_layers);
  const int64_t hidden = config.required({"hidden_size"});
  const int64_t width = config.required({"intermediate_size"});
  const AttentionStyle attention = attention_of(config, hidden);
  const RopeStyle rope = rope_of(config, "full_attention", {});
  const NormStyle norm{.epsilon = config.number({"rms_norm_eps"}, 1e-5), .heads = NormStyle::Heads::together};

  const Tensor embedded = net.embed("model.embed_tokens", config.required({"vocab_size"}, most_words), hidden);
  const Tensor last = net.layers("model.layers", layers, embedded, [&](Tensor x, int /*unused*/) {
    auto [q, k, v] = net.queries_keys_values(x, attention);
    q = net.norm("self_attn.q_norm", q, norm);
    std::tie(q, k) = net.rotate(q, net.norm("self_attn.k_norm", k, norm), rope);
    const Tensor y = net.linear("attention-out", "self_attn.o_proj", net.attend(q, k, v), hidden, attention.has_bias);
    x = x + net.norm("post_attention_layernorm", y, norm);
    return x + net.norm("post_feedforward_layernorm", net.mlp(x, width, {}), norm);
  });
  return net.head("lm_head", net.norm("model.norm", last, norm), config.is("tie_word_embeddings"));
}

}  // namespace fusesim::llm
