#include "fusesim/models/llm/families.hpp"

namespace fusesim::llm {

Tensor mimo_v2(Net& net, ConfigKeys& config) {
  const int64_t layers = config.required({"num_hidden_layers"}, most_layers);
  const int64_t hidden = config.required({"hidden_size"});
  const int64_t width = config.required({"intermediate_size"});
  AttentionStyle global = attention_of(config, hidden);
  global.value_width = config.size({"v_head_dim"}, global.width, most_heads);
  const AttentionStyle local{.heads = config.size({"swa_num_attention_heads"}, global.heads, most_heads),
                             .key_heads = config.size({"swa_num_key_value_heads"}, global.key_heads, most_heads),
                             .width = config.size({"swa_head_dim"}, global.width, most_heads),
                             .value_width = config.size({"swa_v_head_dim"}, *global.value_width, most_heads),
                             .has_bias = global.has_bias};
  const int64_t window = config.count({"sliding_window", "sliding_window_size"}, 128, INT32_MAX);
  const RopeStyle global_rope = rope_of(config, "full_attention", {});
  const RopeStyle local_rope{.base = config.number({"swa_rope_theta"}, global_rope.base), .share = global_rope.share};
  const NormStyle norm{config.number({"layernorm_epsilon", "rms_norm_eps"}, 1e-5)};
  ExpertsStyle experts = experts_of(config);
  experts.shared = "shared_experts.";

  const Tensor embedded = net.embed("model.embed_tokens", config.required({"vocab_size"}, most_words), hidden);
  const Tensor last = net.layers("model.layers", layers, embedded, [&](Tensor x, int layer) {
    const bool is_local = config.entry("hybrid_layer_pattern", layer, 0) > 0;
    auto [q, k, v] = net.queries_keys_values(net.norm("input_layernorm", x, norm), is_local ? local : global);
    std::tie(q, k) = net.rotate(q, k, is_local ? local_rope : global_rope);
    x = x + net.linear("attention-out", "self_attn.o_proj", net.attend(q, k, v, is_local ? window : 0), hidden);
    const Tensor normed = net.norm("post_attention_layernorm", x, norm);
    return x +
           (config.entry("moe_layer_freq", layer, 1) > 0 ? net.experts(normed, experts) : net.mlp(normed, width, {}));
  });
  return net.head("lm_head", net.norm("model.norm", last, norm), config.is("tie_word_embeddings"));
}

}  // namespace fusesim::llm
