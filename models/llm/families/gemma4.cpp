#include "fusesim/base/error.hpp"
#include "fusesim/models/llm/families.hpp"

namespace fusesim::llm {

Tensor gemma4(Net& net, ConfigKeys& config) {
  if (config.count({"hidden_size_per_layer_input"}, 0) > 0 || config.count({"num_kv_shared_layers"}, 0) > 0)
    fail("fusesim has no model of inputs for each layer, or of layers that share a cache");
  const int64_t layers = config.required({"num_hidden_layers"}, most_layers);
  const int64_t hidden = config.required({"hidden_size"});
  const int64_t width = config.required({"intermediate_size"});
  const AttentionStyle local = attention_of(config, hidden);
  AttentionStyle global = local;
  global.width = config.size({"global_head_dim"}, local.width, most_heads);
  global.has_keys_as_values = config.is("attention_k_eq_v");
  if (global.has_keys_as_values)
    global.key_heads = config.size({"num_global_key_value_heads"}, local.key_heads, most_heads);
  const int64_t window = config.count({"sliding_window"}, 1024, INT32_MAX);
  const NormStyle norm{config.number({"rms_norm_eps"}, 1e-6)};
  const MlpStyle mlp{.activation = gelu};
  std::optional<ExpertsStyle> experts;
  if (config.is("enable_moe_block")) {
    experts = experts_of(config, /*usually_is_sigmoid=*/false);
    experts->mlp = {.activation = gelu, .block = "moe."};
  }

  const Tensor embedded = net.embed("model.embed_tokens", config.required({"vocab_size"}, most_words), hidden);
  const Tensor last = net.layers("model.layers", layers, embedded * std::sqrt(real(hidden)), [&](Tensor x, int layer) {
    const bool is_local = has_window(config, layer, (layer + 1) % 6 != 0);
    auto [q, k, v] = net.queries_keys_values(net.norm("input_layernorm", x, norm), is_local ? local : global);
    std::tie(q, k) = net.rotate(net.norm("self_attn.q_norm", q, norm), net.norm("self_attn.k_norm", k, norm),
                                rope_of(config, is_local ? "sliding_attention" : "full_attention", {}));
    Tensor y = net.attend(q, k, net.norm("self_attn.v_norm", v, norm), is_local ? window : 0);
    x = x + net.norm("post_attention_layernorm", net.linear("attention-out", "self_attn.o_proj", y, hidden), norm);
    y = net.mlp(net.norm("pre_feedforward_layernorm", x, norm), width, mlp);
    if (experts) {
      y = net.norm("post_feedforward_layernorm_1", y, norm);
      const Tensor routed = net.experts(net.norm("pre_feedforward_layernorm_2", x, norm), *experts);
      y = y + net.norm("post_feedforward_layernorm_2", routed, norm);
    }
    return x + net.norm("post_feedforward_layernorm", y, norm);
  });
  const Tensor logits = net.head("lm_head", net.norm("model.norm", last, norm), config.is("tie_word_embeddings", true));
  const double cap = config.number({"final_logit_softcapping"}, 0);
  return cap == 0 ? logits : net.map("soft cap", logits, [=](graphs::Real x) { return cap * tanh(x / cap); });
}

}  // namespace fusesim::llm
