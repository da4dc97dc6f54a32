#include "fusesim/models/llm/families.hpp"

namespace fusesim::llm {

Tensor gemma3(Net& net, ConfigKeys& config) {
  const int64_t layers = config.required({"num_hidden_layers"}, most_layers);
  const int64_t hidden = config.required({"hidden_size"});
  const int64_t width = config.required({"intermediate_size"});
  // The multimodal checkpoints leave out every key that has its default.
  const AttentionStyle attention{.heads = config.size({"num_attention_heads"}, 8, most_heads),
                                 .key_heads = config.size({"num_key_value_heads"}, 4, most_heads),
                                 .width = config.size({"head_dim"}, 256, most_heads),
                                 .has_bias = config.is("attention_bias")};
  const double query_factor = std::sqrt(real(attention.width) / config.number({"query_pre_attn_scalar"}, 256));
  const int64_t window = config.count({"sliding_window"}, 4096, INT32_MAX);
  const int64_t period = config.size({"sliding_window_pattern"}, 6);
  const RopeStyle local_rope{config.number({"rope_local_base_freq"}, 1e4)};
  const RopeStyle global_rope = rope_of(config, "full_attention", {1e6});
  const NormStyle norm{.epsilon = config.number({"rms_norm_eps"}, 1e-6), .offset = 1};

  const Tensor embedded = net.embed("model.embed_tokens", config.size({"vocab_size"}, 262'208, most_words), hidden);
  const Tensor last = net.layers("model.layers", layers, embedded * std::sqrt(real(hidden)), [&](Tensor x, int layer) {
    const bool is_local = has_window(config, layer, (layer + 1) % period != 0);
    auto [q, k, v] = net.queries_keys_values(net.norm("input_layernorm", x, norm), attention);
    q = net.norm("self_attn.q_norm", q, norm) * query_factor;
    k = net.norm("self_attn.k_norm", k, norm);
    std::tie(q, k) = net.rotate(q, k, is_local ? local_rope : global_rope);
    Tensor y = net.attend(q, k, v, is_local ? window : 0);
    y = net.linear("attention-out", "self_attn.o_proj", y, hidden, attention.has_bias);
    x = x + net.norm("post_attention_layernorm", y, norm);
    y = net.mlp(net.norm("pre_feedforward_layernorm", x, norm), width, {.activation = gelu});
    return x + net.norm("post_feedforward_layernorm", y, norm);
  });
  const Tensor logits = net.head("lm_head", net.norm("model.norm", last, norm), config.is("tie_word_embeddings", true));
  const double cap = config.number({"final_logit_softcapping"}, 0);
  return cap == 0 ? logits : net.map("soft cap", logits, [=](graphs::Real x) { return cap * tanh(x / cap); });
}

}  // namespace fusesim::llm
