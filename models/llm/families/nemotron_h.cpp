#include "fusesim/base/error.hpp"
#include "fusesim/models/llm/families.hpp"

// Each layer has one mixer, which a letter of the pattern names.

namespace fusesim::llm {
namespace {

Tensor mamba2(Net& net, ConfigKeys& config, Tensor x, const NormStyle& norm) {
  const int64_t heads = config.required({"mamba_num_heads"}, most_heads);
  const int64_t width = config.required({"mamba_head_dim"}, 1024);
  const int64_t groups = config.size({"n_groups", "mamba_n_groups"}, 8, most_heads);
  const int64_t state = config.required({"ssm_state_size"}, 1024);
  const std::string module = "mixer.in_proj";
  const std::vector<Tensor> all = net.project("qkv", module, x,
                                              {{module, heads, width},
                                               {module, heads, width},
                                               {module, groups, state},
                                               {module, groups, state},
                                               {module, heads}},
                                              config.is("mamba_proj_bias"));
  // The step size sets both the decay and the strength of a token.
  const Tensor y = net.recur({all[3], all[2], all[1], all[4], all[4]}, {.is_mamba = true,
                                                                        .block = "mixer.",
                                                                        .taps = config.size({"conv_kernel"}, 4, 64),
                                                                        .has_bias = config.is("use_conv_bias", true)});
  return net.norm("mixer.norm", net.gate(y, all[0], silu, /*is_a_kernel=*/false),
                  {.epsilon = norm.epsilon, .heads = NormStyle::Heads::apart_with_own_weights});
}

}  // namespace

Tensor nemotron_h(Net& net, ConfigKeys& config) {
  const std::string pattern = config.text({"hybrid_override_pattern"});
  if (pattern.empty() || pattern.find_first_not_of("m*-e") != std::string::npos)
    fail("hybrid_override_pattern must give each layer one of the letters M, *, - and E");
  const int64_t layers = config.size({"num_hidden_layers"}, std::min(std::ssize(pattern), most_layers), most_layers);
  if (layers != std::ssize(pattern))
    fail("hybrid_override_pattern has {} letters for {} layers", pattern.size(), layers);
  const int64_t hidden = config.required({"hidden_size"});
  AttentionStyle attention = attention_of(config, hidden);
  attention.width = config.size({"attention_head_dim"}, attention.width, most_heads);
  attention.block = "mixer.";
  const NormStyle norm{config.number({"layer_norm_epsilon", "rms_norm_eps"}, 1e-5)};
  const MlpStyle mlp{[](const graphs::Real& x) { return relu(x) * relu(x); }, config.is("mlp_bias"), "mixer.", ""};

  const auto mix = [&](Tensor x, char letter) {
    if (letter == 'm') return net.linear("attention-out", "mixer.out_proj", mamba2(net, config, x, norm), hidden);
    if (letter == '-') return net.mlp(x, config.required({"intermediate_size"}), mlp);
    if (letter == '*') {
      const auto [q, k, v] = net.queries_keys_values(x, attention);
      return net.linear("attention-out", "mixer.o_proj", net.attend(q, k, v), hidden);
    }
    ExpertsStyle experts = experts_of(config);
    experts.mlp = mlp;
    experts.shared = "shared_experts.";
    return net.experts(x, experts);
  };
  const Tensor embedded = net.embed("backbone.embeddings", config.required({"vocab_size"}, most_words), hidden);
  const Tensor last = net.layers("backbone.layers", layers, embedded, [&](Tensor x, int layer) {
    return x + mix(net.norm("norm", x, norm), pattern[layer]);
  });
  return net.head("lm_head", net.norm("backbone.norm_f", last, norm), config.is("tie_word_embeddings"));
}

}  // namespace fusesim::llm
