#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/models/llm/families.hpp"

// Llama, and the families that differ from it only in their attention, their experts and their modules' names.

namespace fusesim::llm {
namespace {

class Decoder {
 public:
  Decoder(Net& net, ConfigKeys& config)
      : net_(net),
        config_(config),
        family_(family_of(config)),
        layers_(config.required({"num_hidden_layers"}, most_layers)),
        hidden_(config.required({"hidden_size"})),
        vocabulary_(config.required({"vocab_size"}, most_words)),
        norm_{config.number({"rms_norm_eps"}, 1e-6)},
        rope_(rope_of(config, "full_attention", {.is_interleaved = family_ == "llama4" || is_deepseek_like()})) {
    read_attention();
    read_mlp();
    if (!is_deepseek_like()) return;
    // These would otherwise be read as dense layers or plain attention, so the config is refused without them.
    config.required({"n_routed_experts", "num_experts", "num_local_experts"});
    if (family_ != "glm4_moe") config.required({"kv_lora_rank"});
    if (family_ == "deepseek_v32" || family_ == "glm_moe_dsa") config.required({"index_topk"});
  }

  Tensor forward() {
    const Tensor embedded = net_.embed("model.embed_tokens", vocabulary_, hidden_);
    const Tensor last = net_.layers("model.layers", layers_, embedded, [&](Tensor x, int layer) {
      const Tensor attended = attend(net_.norm("input_layernorm", x, norm_), is_local(layer) ? window_ : 0);
      x = x + net_.linear("attention-out", "self_attn.o_proj", attended, hidden_, has_bias_);
      const Tensor normed = net_.norm("post_attention_layernorm", x, norm_);
      return x + (has_experts(layer) ? net_.experts(normed, experts_) : net_.mlp(normed, width_, experts_.mlp));
    });
    return net_.head("lm_head", net_.norm("model.norm", last, norm_), config_.is("tie_word_embeddings"));
  }

 private:
  bool is_deepseek_like() const { return family_.starts_with("deepseek") || family_.starts_with("glm"); }

  Tensor attend(Tensor x, int64_t window) {
    if (latent_) return net_.attend_latently(x, *latent_, window);
    auto [q, k, v] = net_.queries_keys_values(x, attention_);
    if (family_.starts_with("qwen3") || (family_ == "glm4_moe" && config_.is("use_qk_norm"))) {
      q = net_.norm("self_attn.q_norm", q, norm_);
      k = net_.norm("self_attn.k_norm", k, norm_);
    }
    if (family_ == "gpt_oss") net_.unused_weights("self_attn.sinks", attention_.heads);
    std::tie(q, k) = net_.rotate(q, k, rope_);
    return net_.attend(q, k, v, window);
  }

  void read_attention() {
    attention_ = attention_of(config_, hidden_, family_ == "gpt_oss");
    has_bias_ = attention_.has_bias && family_ != "glm4_moe";
    attention_.has_bias |= family_.starts_with("qwen2");
    attention_.is_stored_fused = family_ == "phi3";
    window_ = config_.count({"sliding_window", "attention_chunk_size"}, 0, INT32_MAX);
    if (config_.has("kv_lora_rank")) latent_ = latent_of(config_, norm_, rope_);
  }

  void read_mlp() {
    width_ = config_.required({"intermediate_size", "moe_intermediate_size"});
    if (family_.ends_with("moe") || family_ == "mixtral" || family_ == "gpt_oss" ||
        config_.count({"n_routed_experts", "num_local_experts", "num_experts"}, 0, most_heads) > 0)
      read_experts();
    MlpStyle& mlp = experts_.mlp;
    mlp.has_bias = config_.is("mlp_bias", family_ == "gpt_oss");
    if (family_ == "llama4") mlp.block = "feed_forward.";
    if (family_ == "phi3") mlp.gate = mlp.up = "gate_up_proj";
    if (family_ == "mixtral") mlp = {silu, mlp.has_bias, "block_sparse_moe.", "w1", "w3", "w2"};
  }

  void read_experts() {
    const bool is_sigmoid = is_deepseek_like() && family_ != "deepseek_v2";
    experts_ = experts_of(config_, is_sigmoid || family_ == "llama4",
                          is_sigmoid || family_ == "mixtral" || family_ == "gpt_oss");
    if (family_ == "llama4" && !config_.has("n_shared_experts") && !config_.has("shared_expert_intermediate_size"))
      experts_.sizes.shared_width = experts_.sizes.width;
    width_ = config_.size({"intermediate_size_mlp"}, width_);
    if (is_deepseek_like()) experts_.shared = "shared_experts.";
    experts_.gates_shared = family_ == "qwen2_moe";
  }

  bool is_local(int layer) const {
    const bool is_usual = family_ == "gpt_oss" ? layer % 2 == 0
                          : family_ == "llama4"
                              ? layer % 4 != 3
                              : !family_.starts_with("qwen") || (config_.is("use_sliding_window") &&
                                                                 layer >= config_.count({"max_window_layers"}, 0));
    return has_window(config_, layer, is_usual);
  }

  bool has_experts(int layer) const {
    const Json* dense = config_.find({"mlp_only_layers"});
    if (dense != nullptr && std::ssize(*dense) > most_layers)
      fail("mlp_only_layers lists more than {} layers", most_layers);
    const bool lists_layers = config_.text({"moe_layer_freq"}).starts_with('[');
    return experts_.sizes.count > 0 && layer >= config_.count({"first_k_dense_replace"}, 0) &&
           (layer + 1) % config_.size({"decoder_sparse_step", "interleave_moe_layer_step"}, 1) == 0 &&
           (lists_layers ? config_.entry("moe_layer_freq", layer, 1) > 0
                         : layer % config_.size({"moe_layer_freq"}, 1) == 0) &&
           (dense == nullptr || !dense->is_array() || std::ranges::count(*dense, Json(layer)) == 0);
  }

  Net& net_;
  ConfigKeys& config_;
  std::string family_;
  int64_t layers_;
  int64_t hidden_;
  int64_t vocabulary_;
  NormStyle norm_;
  RopeStyle rope_;
  AttentionStyle attention_;
  std::optional<LatentStyle> latent_;
  bool has_bias_ = false;
  int64_t window_ = 0;
  int64_t width_ = 0;
  ExpertsStyle experts_;
};

}  // namespace

Tensor llama(Net& net, ConfigKeys& config) { return Decoder(net, config).forward(); }

}  // namespace fusesim::llm
