#include "fusesim/models/llm/families.hpp"

namespace fusesim::llm {

Tensor minimax_m2(Net& net, ConfigKeys& config) {
  const int64_t layers = config.required({"num_hidden_layers"}, most_layers);
  const int64_t hidden = config.required({"hidden_size"});
  const AttentionStyle attention = attention_of(config, hidden);
  const double turned = real(config.size({"rotary_dim"}, attention.width)) / real(attention.width);
  const RopeStyle rope = rope_of(config, "full_attention", {.share = std::min(turned, 1.0)});
  const NormStyle norm{config.number({"rms_norm_eps"}, 1e-6)};
  // Engines sum the moments of the queries and of the keys in one all-reduce.
  const NormStyle key_norm{.epsilon = norm.epsilon, .heads = NormStyle::Heads::together};
  NormStyle query_norm = key_norm;
  query_norm.pays_for_its_sum = true;
  ExpertsStyle experts = experts_of(config);
  experts.mlp = {silu, false, "block_sparse_moe.", "w1", "w3", "w2"};

  const Tensor embedded = net.embed("model.embed_tokens", config.required({"vocab_size"}, most_words), hidden);
  const Tensor last = net.layers("model.layers", layers, embedded, [&](Tensor x, int /*layer*/) {
    auto [q, k, v] = net.queries_keys_values(net.norm("input_layernorm", x, norm), attention);
    if (config.is("use_qk_norm", true)) {
      q = net.norm("self_attn.q_norm", q, query_norm);
      k = net.norm("self_attn.k_norm", k, key_norm);
    }
    std::tie(q, k) = net.rotate(q, k, rope);
    x = x + net.linear("attention-out", "self_attn.o_proj", net.attend(q, k, v), hidden);
    return x + net.experts(net.norm("post_attention_layernorm", x, norm), experts);
  });
  return net.head("lm_head", net.norm("model.norm", last, norm), config.is("tie_word_embeddings"));
}

}  // namespace fusesim::llm
