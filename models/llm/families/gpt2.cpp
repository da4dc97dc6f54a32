#include "fusesim/models/llm/families.hpp"

namespace fusesim::llm {

Tensor gpt2(Net& net, ConfigKeys& config) {
  const int64_t layers = config.required({"num_hidden_layers", "n_layer"}, most_layers);
  const int64_t hidden = config.required({"hidden_size", "n_embd"});
  const int64_t vocabulary = config.required({"vocab_size"}, most_words);
  AttentionStyle attention = attention_of(config, hidden, /*usually_has_bias=*/true);
  attention.block = "attn.";
  attention.fused = "c_attn";
  attention.is_stored_fused = true;
  const MlpStyle mlp{
      .activation = gelu, .has_bias = config.is("mlp_bias", true), .gate = "", .up = "c_fc", .down = "c_proj"};
  const int64_t width = config.size({"n_inner", "intermediate_size"}, 4 * hidden);
  const NormStyle norm{.epsilon = config.number({"layer_norm_epsilon"}, 1e-5), .is_layer_norm = true, .has_bias = true};

  Tensor tokens = net.embed("transformer.wte", vocabulary, hidden);
  tokens = tokens + net.embed_positions("transformer.wpe", config.size({"n_positions", "n_ctx"}, 1024), hidden);
  tokens = net.layers("transformer.h", layers, tokens, [&](Tensor x, int /*unused*/) {
    const auto [q, k, v] = net.queries_keys_values(net.norm("ln_1", x, norm), attention);
    x = x + net.linear("attention-out", "attn.c_proj", net.attend(q, k, v), hidden, attention.has_bias);
    return x + net.mlp(net.norm("ln_2", x, norm), width, mlp);
  });
  return net.head("lm_head", net.norm("transformer.ln_f", tokens, norm), config.is("tie_word_embeddings", true));
}

}  // namespace fusesim::llm
