#include "fusesim/models/llm/families.hpp"

namespace fusesim::llm {

/// Phi-1 and Phi-2. Attention and the MLP read one norm, and share one all-reduce.
Tensor phi(Net& net, ConfigKeys& config) {
  const int64_t layers = config.required({"num_hidden_layers"}, most_layers);
  const int64_t hidden = config.required({"hidden_size"});
  const int64_t width = config.required({"intermediate_size"});
  const AttentionStyle attention = attention_of(config, hidden, /*usually_has_bias=*/true);
  const RopeStyle rope = rope_of(config, "full_attention", {.share = 0.5});
  const NormStyle norm{.epsilon = config.number({"layer_norm_eps"}, 1e-5), .is_layer_norm = true, .has_bias = true};
  const MlpStyle mlp{.activation = gelu, .has_bias = true, .gate = "", .up = "fc1", .down = "fc2"};

  const Tensor embedded = net.embed("model.embed_tokens", config.required({"vocab_size"}, most_words), hidden);
  const Tensor last = net.layers("model.layers", layers, embedded, [&](Tensor x, int /*unused*/) {
    const Tensor normed = net.norm("input_layernorm", x, norm);
    auto [q, k, v] = net.queries_keys_values(normed, attention);
    if (config.is("qk_layernorm")) {
      q = net.norm("self_attn.q_layernorm", q, norm);
      k = net.norm("self_attn.k_layernorm", k, norm);
    }
    std::tie(q, k) = net.rotate(q, k, rope);
    const Tensor y = net.linear("attention-out", "self_attn.dense", net.attend(q, k, v), hidden, attention.has_bias);
    return x + (y + net.mlp(normed, width, mlp));
  });
  return net.head("lm_head", net.norm("model.final_layernorm", last, norm), config.is("tie_word_embeddings"),
                  /*has_bias=*/true);
}

}  // namespace fusesim::llm
