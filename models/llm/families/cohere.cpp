#include "fusesim/models/llm/families.hpp"

namespace fusesim::llm {

/// Command R. Attention and the MLP read one norm, and each pays its own all-reduce, as in vLLM.
Tensor cohere(Net& net, ConfigKeys& config) {
  const int64_t layers = config.required({"num_hidden_layers"}, most_layers);
  const int64_t hidden = config.required({"hidden_size"});
  const int64_t width = config.required({"intermediate_size"});
  const AttentionStyle attention = attention_of(config, hidden);
  const RopeStyle rope = rope_of(config, "full_attention", {.is_interleaved = true});
  const NormStyle norm{.epsilon = config.number({"layer_norm_eps"}, 1e-5),
                       .is_layer_norm = true,
                       .heads = NormStyle::Heads::apart_with_own_weights};

  const Tensor embedded = net.embed("model.embed_tokens", config.required({"vocab_size"}, most_words), hidden);
  const Tensor last = net.layers("model.layers", layers, embedded, [&](Tensor x, int /*unused*/) {
    const Tensor normed = net.norm("input_layernorm", x, norm);
    auto [q, k, v] = net.queries_keys_values(normed, attention);
    if (config.is("use_qk_norm")) {
      q = net.norm("self_attn.q_norm", q, norm);
      k = net.norm("self_attn.k_norm", k, norm);
    }
    std::tie(q, k) = net.rotate(q, k, rope);
    x = x + net.linear("attention-out", "self_attn.o_proj", net.attend(q, k, v), hidden, attention.has_bias);
    return x + net.mlp(normed, width, {});
  });
  return net.head("lm_head", net.norm("model.norm", last, norm), config.is("tie_word_embeddings", true)) *
         config.number({"logit_scale"}, 0.0625);
}

}  // namespace fusesim::llm
