#include "fusesim/models/llm/families.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"

// Qwen3-Next and Qwen3.5: gated-delta layers, with gated attention in every fourth.

namespace fusesim::llm {
namespace {

Tensor gated_delta(Net& net, ConfigKeys& config, Tensor x, const NormStyle& norm) {
  const int64_t key_heads = config.required({"linear_num_key_heads"}, most_heads);
  const int64_t key_width = config.required({"linear_key_head_dim"}, 1024);
  const int64_t heads = config.required({"linear_num_value_heads"}, most_heads);
  const int64_t width = config.required({"linear_value_head_dim"}, 1024);
  const std::vector<Tensor> wide = net.project("qkv", "linear_attn.in_proj_qkvz", x,
                                               {{"linear_attn.in_proj_qkv", key_heads, key_width},
                                                {"linear_attn.in_proj_qkv", key_heads, key_width},
                                                {"linear_attn.in_proj_qkv", heads, width},
                                                {"linear_attn.in_proj_z", heads, width}});
  const std::vector<Tensor> gates = net.project("gates", "linear_attn.in_proj_ba", x,
                                                {{"linear_attn.in_proj_b", heads}, {"linear_attn.in_proj_a", heads}});
  const Tensor y = net.recur({wide[0], wide[1], wide[2], gates[1], gates[0]},
                             {.block = "linear_attn.", .taps = config.size({"linear_conv_kernel_dim"}, 4, 64)});
  return net.gate(net.norm("linear_attn.norm", y, {norm.epsilon}), wide[3], silu, /*is_a_kernel=*/false);
}

Tensor gated_attention(Net& net, ConfigKeys& config, Tensor x, const AttentionStyle& style, const NormStyle& norm) {
  std::vector<Heads> parts{{"self_attn.q_proj", style.heads, style.width},
                           {"self_attn.k_proj", style.key_heads, style.width},
                           {"self_attn.v_proj", style.key_heads, style.width}};
  const bool is_gated = config.is("attn_output_gate", true);
  if (is_gated) parts.push_back(parts.front());
  const std::vector<Tensor> all = net.project("qkv", "self_attn.qkv_proj", x, parts, style.has_bias);
  const auto [q, k] = net.rotate(net.norm("self_attn.q_norm", all[0], norm), net.norm("self_attn.k_norm", all[1], norm),
                                 rope_of(config, "full_attention", {.share = 0.25}));
  const Tensor y = net.attend(q, k, all[2]);
  return is_gated ? net.gate(y, all[3], graphs::sigmoid) : y;
}

}  // namespace

Tensor qwen3_next(Net& net, ConfigKeys& config) {
  const int64_t layers = config.required({"num_hidden_layers"}, most_layers);
  const int64_t hidden = config.required({"hidden_size"});
  const AttentionStyle attention = attention_of(config, hidden);
  const NormStyle norm{.epsilon = config.number({"rms_norm_eps"}, 1e-6), .offset = 1};
  std::optional<ExpertsStyle> experts;
  if (config.count({"num_experts"}, 0) > 0 || family_of(config).ends_with("moe")) {
    experts = experts_of(config, /*usually_is_sigmoid=*/false);
    experts->gates_shared = true;
  }
  const int64_t width = experts ? 0 : config.required({"intermediate_size"});

  const Tensor embedded = net.embed("model.embed_tokens", config.required({"vocab_size"}, most_words), hidden);
  const Tensor last = net.layers("model.layers", layers, embedded, [&](Tensor x, int layer) {
    const std::string type = layer_type(config, layer);
    if (!type.empty() && type != "linear_attention" && type != "full_attention")
      fail("layer {} is a '{}', which fusesim has no model of", layer, printable(type));
    const bool is_linear =
        type.empty() ? (layer + 1) % config.size({"full_attention_interval"}, 4) != 0 : type == "linear_attention";
    Tensor y = net.norm("input_layernorm", x, norm);
    y = is_linear ? gated_delta(net, config, y, norm) : gated_attention(net, config, y, attention, norm);
    x = x + net.linear("attention-out", is_linear ? "linear_attn.out_proj" : "self_attn.o_proj", y, hidden);
    y = net.norm("post_attention_layernorm", x, norm);
    return x + (experts ? net.experts(y, *experts) : net.mlp(y, width, {}));
  });
  return net.head("lm_head", net.norm("model.norm", last, norm), config.is("tie_word_embeddings"));
}

}  // namespace fusesim::llm
