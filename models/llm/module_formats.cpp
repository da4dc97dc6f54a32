#include <fmt/core.h>

#include "fusesim/models/llm/quantisation.hpp"

// The names that each family's checkpoints give their matrices.

namespace fusesim {
namespace {

/// Modules that run as one GEMM. They take their mean bytes, and the widest of their dtypes.
class Blend {
 public:
  void add(WeightFormat format, int64_t elements = 1) {
    if (elements == 0) return;
    if (elements_ == 0) mean_ = format;
    if (size_of(format.math) > size_of(mean_.math)) mean_.math = format.math;
    elements_ += real(elements);
    const double share = real(elements) / elements_;
    mean_.bytes += share * (format.bytes - mean_.bytes);
    mean_.scale_bytes += share * (format.scale_bytes - mean_.scale_bytes);
  }

  WeightFormat format() const { return mean_; }

 private:
  WeightFormat mean_;
  double elements_ = 0;
};

struct MlpNames {
  const char* gate = "gate_proj";
  const char* up = "up_proj";
  const char* down = "down_proj";
};

class LayerModules {
 public:
  LayerModules(const Quantisation& quantisation, const std::string& family, const Architecture& model, size_t number)
      : quantisation_(quantisation),
        family_(family),
        model_(model),
        layer_(fmt::format("{}.{}.", family == "gpt2" ? "transformer.h" : "model.layers", number)) {}

  void read_attention(Architecture::Formats& formats) const {
    const bool is_gpt2 = family_ == "gpt2";
    const std::string block = is_gpt2 ? "attn." : "self_attn.";
    formats.out = of(block + (is_gpt2 ? "c_proj" : "o_proj"));
    const int64_t queries = model_.heads * model_.head_width;
    Blend qkv;
    if (is_gpt2 || family_ == "phi3") {
      qkv.add(of(block + (is_gpt2 ? "c_attn" : "qkv_proj")));
    } else if (model_.is_latent()) {
      const auto [query_rank, key_rank, rope] = model_.latent;
      const std::string fused = block + "fused_qkv_a_proj";
      qkv.add(of(block + (query_rank > 0 ? "q_a_proj" : "q_proj"), fused), query_rank > 0 ? query_rank : queries);
      qkv.add(of(block + "kv_a_proj_with_mqa", fused), key_rank + rope);
      formats.query_up = of(block + "q_b_proj");
      formats.key_up = of(block + "kv_b_proj");
    } else {
      qkv.add(of(block + "q_proj", block + "qkv_proj"), queries);
      for (const char* name : {"k_proj", "v_proj"})
        qkv.add(of(block + name, block + "qkv_proj"), model_.key_heads * model_.head_width);
    }
    formats.qkv = qkv.format();
  }

  void read_mlp(Architecture::Layer& layer) const {
    const std::string block = family_ == "llama4"    ? "feed_forward."
                              : family_ == "mixtral" ? "block_sparse_moe."
                                                     : "mlp.";
    if (!layer.has_experts) {
      layer.formats.mlp = mlps({block}, block);
      return;
    }
    const std::string shared = block + (family_.starts_with("deepseek") ? "shared_experts." : "shared_expert.");
    if (model_.experts.shared_width > 0) layer.formats.mlp = mlps({shared}, shared);
    const std::string all = block + "experts.";
    std::vector<std::string> experts(quantisation_.rules.tells_experts_apart() ? model_.experts.count : 1);
    for (size_t expert = 0; expert < experts.size(); ++expert) experts[expert] = fmt::format("{}{}.", all, expert);
    layer.formats.experts = mlps(experts, all);
  }

 private:
  WeightFormat of(const std::string& name, const std::string& fused = "") const {
    return quantisation_.rules.format_of({layer_ + name, fused.empty() ? "" : layer_ + fused})
        .value_or(quantisation_.otherwise);
  }

  MlpNames mlp_names() const {
    if (family_ == "gpt2") return {"c_fc", "c_fc", "c_proj"};
    if (family_ == "mixtral") return {"w1", "w3", "w2"};
    if (family_ == "phi3") return {"gate_up_proj", "gate_up_proj"};
    return {};
  }

  MlpFormats mlps(const std::vector<std::string>& each, const std::string& all) const {
    const MlpNames names = mlp_names();
    Blend up;
    Blend down;
    for (const std::string& mlp : each) {
      for (const char* name : {names.gate, names.up}) up.add(of(mlp + name, all + "gate_up_proj"));
      down.add(of(mlp + names.down, all + "down_proj"));
    }
    return {up.format(), down.format()};
  }

  const Quantisation& quantisation_;
  const std::string& family_;
  const Architecture& model_;
  std::string layer_;
};

}  // namespace

void assign_formats(const Quantisation& quantisation, const std::string& family, Architecture& model) {
  for (size_t number = 0; number < model.layers.size(); ++number) {
    const LayerModules modules(quantisation, family, model, number);
    modules.read_attention(model.layers[number].formats);
    modules.read_mlp(model.layers[number]);
  }
  // A pattern for all modules does not reach the head, and a tied head is the embedding.
  if (quantisation.head != model.head_format && !model.is_tied)
    model.head_format = quantisation.rules.format_of({"lm_head"}).value_or(quantisation.head);
  model.cache_dtype = quantisation.cache;
}

}  // namespace fusesim
