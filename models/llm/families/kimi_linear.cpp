#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/models/llm/families.hpp"

// Kimi Linear and Kimi K3: delta attention with a decay for each channel, and latent attention in every fourth layer.

namespace fusesim::llm {
namespace {

Tensor kimi_delta(Net& net, ConfigKeys& config, ConfigKeys linear, Tensor x, const NormStyle& norm) {
  const int64_t heads = linear.required({"num_heads"}, most_heads);
  const int64_t width = linear.required({"head_dim"}, 1024);
  config.missing.insert(config.missing.end(), linear.missing.begin(), linear.missing.end());
  const bool has_full_gate = linear.is("use_full_rank_gate");
  const std::vector<Tensor> all =
      net.project("qkv", "self_attn.fused_qkvg_proj", x,
                  {{"self_attn.q_proj", heads, width},
                   {"self_attn.k_proj", heads, width},
                   {"self_attn.v_proj", heads, width},
                   {"self_attn.b_proj", heads},
                   {"self_attn.f_a_proj", 1, width},
                   has_full_gate ? Heads{"self_attn.g_proj", heads, width} : Heads{"self_attn.g_a_proj", 1, width}});
  const auto widened = [&](const char* module, Tensor narrow) {
    return net.project("gates", module, narrow, {{module, heads, width}})[0];
  };
  const Tensor y = net.recur({all[0], all[1], all[2], widened("self_attn.f_b_proj", all[4]), all[3]},
                             {.block = "self_attn.", .taps = linear.size({"short_conv_kernel_size"}, 4, 64)});
  return net.gate(net.norm("self_attn.o_norm", y, norm), has_full_gate ? all[5] : widened("self_attn.g_b_proj", all[5]),
                  graphs::sigmoid, /*is_a_kernel=*/false);
}

}  // namespace

Tensor kimi_linear(Net& net, ConfigKeys& config) {
  const Json* stated = config.find({"linear_attn_config"});
  if (stated == nullptr || !stated->is_object()) fail("a kimi_linear needs the object linear_attn_config");
  const ConfigKeys linear(*stated);
  const Json* delta_layers = linear.find({"kda_layers"});
  if (delta_layers == nullptr || !delta_layers->is_array() || std::ssize(*delta_layers) > most_layers)
    fail("linear_attn_config needs the list kda_layers, of {} at most", most_layers);
  std::set<int64_t> delta_numbers;
  for (int at = 0; at < std::ssize(*delta_layers); ++at) delta_numbers.insert(linear.entry("kda_layers", at, 0));
  const int64_t layers = config.required({"num_hidden_layers"}, most_layers);
  const int64_t hidden = config.required({"hidden_size"});
  const int64_t width = config.required({"intermediate_size"});
  const NormStyle norm{config.number({"rms_norm_eps"}, 1e-5)};
  LatentStyle latent = latent_of(config, norm, {.share = config.is("mla_use_nope") ? 0.0 : 1.0});
  latent.is_gated = config.is("mla_use_output_gate");
  ExpertsStyle experts = experts_of(config);
  experts.mlp = {silu, false, "block_sparse_moe.", "w1", "w3", "w2"};
  experts.shared = "shared_experts.";
  // Before each half of a layer, a token mixes its sums of the blocks of layers so far. This is their mean number.
  const int64_t block = config.count({"attn_res_block_size"}, 0);
  const auto mixed = [&](Tensor x) {
    return block == 0 ? x : net.spend("attention residuals", x, 2 + real(layers) / real(2 * block));
  };

  const Tensor embedded = net.embed("model.embed_tokens", config.required({"vocab_size"}, most_words), hidden);
  const Tensor last = net.layers("model.layers", layers, embedded, [&](Tensor x, int layer) {
    Tensor y = mixed(net.norm("input_layernorm", x, norm));
    // The list counts from 1.
    y = delta_numbers.contains(layer + 1) ? kimi_delta(net, config, linear, y, norm) : net.attend_latently(y, latent);
    x = x + net.linear("attention-out", "self_attn.o_proj", y, hidden);
    y = mixed(net.norm("post_attention_layernorm", x, norm));
    return x + (layer < config.count({"first_k_dense_replace"}, 0) ? net.mlp(y, width, {}) : net.experts(y, experts));
  });
  return net.head("lm_head", net.norm("model.norm", last, norm), config.is("tie_word_embeddings"));
}

}  // namespace fusesim::llm
