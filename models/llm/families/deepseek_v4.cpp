#include "fusesim/models/llm/families.hpp"

// One wide head is both key and value. A query reads a window of those, and a cache that is compressed along the
// sequence.

namespace fusesim::llm {
namespace {

/// At this ratio a compressed key draws on twice its tokens, and an indexer picks among those keys.
constexpr int64_t indexed_ratio = 4;

Tensor compressed_attention(Net& net, ConfigKeys& config, Tensor x, int64_t ratio, const NormStyle& norm) {
  const int64_t heads = config.required({"num_attention_heads"}, most_heads);
  const int64_t width = config.required({"head_dim"}, most_heads);
  std::vector<Heads> down{{"attn.wq_a", 1, config.required({"q_lora_rank"})}, {"attn.wkv", 1, width}};
  std::vector<Heads> up{{"attn.wq_b", heads, width}};
  std::optional<Sparsity> sparse;
  if (ratio > 0) {
    sparse = {ratio};
    // A compressor projects values and their gates.
    down.push_back({"attn.compressor.wkv", 1, (ratio == indexed_ratio ? 4 : 2) * width});
  }
  if (ratio == indexed_ratio) {
    sparse = {ratio, config.required({"index_topk"}), config.required({"index_n_heads"}, 1024),
              config.required({"index_head_dim"}, 1024)};
    down.push_back({"attn.indexer.compressor.wkv", 1, 4 * sparse->index_width + sparse->index_heads});
    up.push_back({"attn.indexer.wq_b", 1, sparse->index_heads * sparse->index_width});
  }
  const std::vector<Tensor> latents = net.project("qkv", "attn.fused_wqa_wkv", x, down);
  const Tensor queries = net.project("query-up", "attn.wq_b", net.norm("attn.q_norm", latents[0], norm), up)[0];
  const double turned = std::min(real(config.size({"qk_rope_head_dim"}, 64)) / real(width), 1.0);
  const auto [q, k] = net.rotate(queries, net.norm("attn.kv_norm", latents[1], norm), {.share = turned});
  const Tensor y = net.attend_to_one_head(q, k, config.size({"sliding_window"}, 128, INT32_MAX), sparse);
  return net.project_by_groups("attn.wo_a", y, config.required({"o_groups"}, most_heads),
                               config.required({"o_lora_rank"}, most_heads));
}

}  // namespace

Tensor deepseek_v4(Net& net, ConfigKeys& config) {
  const int64_t layers = config.required({"num_hidden_layers"}, most_layers);
  const int64_t hidden = config.required({"hidden_size"});
  const NormStyle norm{config.number({"rms_norm_eps"}, 1e-6)};
  ExpertsStyle experts = experts_of(config);
  experts.mlp = {silu, false, "ffn.", "w1", "w3", "w2"};
  experts.shared = "shared_experts.";
  // The residual has several streams. Each half of a layer reads them to mix its input, and rewrites them afterwards.
  const int64_t streams = config.size({"hc_mult"}, 1, 64);
  const auto mixed = [&](const std::string& module, Tensor x) {
    if (streams == 1) return x;
    net.unused_weights(module, streams * hidden * (2 + streams) * streams);
    return net.spend("hyper-connections", x, 2 * real(streams));
  };

  const Tensor embedded = net.embed("model.embed_tokens", config.required({"vocab_size"}, most_words), hidden);
  const Tensor last = net.layers("model.layers", layers, embedded, [&](Tensor x, int layer) {
    const Tensor y = compressed_attention(net, config, mixed("hc_attn_fn", net.norm("attn_norm", x, norm)),
                                          config.entry("compress_ratios", layer, 0), norm);
    x = x + net.linear("attention-out", "attn.wo_b", y, hidden);
    return x + net.experts(mixed("hc_ffn_fn", net.norm("ffn_norm", x, norm)), experts);
  });
  return net.head("lm_head", net.norm("model.norm", last, norm), config.is("tie_word_embeddings"));
}

}  // namespace fusesim::llm
