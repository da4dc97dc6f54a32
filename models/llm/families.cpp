#include "fusesim/models/llm/families.hpp"

#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim::llm {

std::string family_of(const ConfigKeys& config) {
  std::string type = config.text({"model_type"});
  for (const std::string_view part : {"_text", "_vl"}) {
    if (const size_t at = type.find(part); at != std::string::npos) type.erase(at, part.size());
  }
  return type == "qwen2_5" ? "qwen2" : type == "kimi_k2" ? "deepseek_v3" : type;
}

AttentionStyle attention_of(ConfigKeys& config, int64_t hidden, bool usually_has_bias) {
  const int64_t heads = config.required({"num_attention_heads", "n_head"}, most_heads);
  return {.heads = heads,
          .key_heads = config.size({"num_key_value_heads"}, heads, most_heads),
          .width = config.size({"head_dim"}, hidden / heads, most_heads),
          .has_bias = config.is("attention_bias", usually_has_bias)};
}

LatentStyle latent_of(ConfigKeys& config, const NormStyle& norm, const RopeStyle& rotation) {
  const int64_t key_rank = config.required({"kv_lora_rank"});
  const int64_t rope = config.required({"qk_rope_head_dim"}, most_heads);
  LatentStyle style{.heads = config.required({"num_attention_heads"}, most_heads),
                    .query_rank = config.count({"q_lora_rank"}, 0),
                    .key_rank = key_rank,
                    .width = config.required({"qk_nope_head_dim"}, most_heads) + rope,
                    .rope = rope,
                    .value_width = config.required({"v_head_dim"}, most_heads),
                    .norm = norm,
                    .rotation = rotation};
  if (config.has("index_topk")) {
    style.sparse = {1, config.required({"index_topk"}), config.required({"index_n_heads"}, 1024),
                    config.required({"index_head_dim"}, 1024)};
  }
  return style;
}

ExpertsStyle experts_of(ConfigKeys& config, bool usually_is_sigmoid, bool usually_normalises) {
  ExpertsStyle style;
  Architecture::Experts& sizes = style.sizes;
  sizes.count = config.required({"num_experts", "n_routed_experts", "num_local_experts"}, most_heads);
  sizes.top_k = config.required({"num_experts_per_tok", "experts_per_token", "num_experts_per_token", "top_k_experts"},
                                config.missing.empty() ? sizes.count : most_heads);
  sizes.width = config.required({"moe_intermediate_size", "expert_intermediate_size", "intermediate_size"});
  sizes.shared_width = config.count(
      {"shared_expert_intermediate_size", "moe_shared_expert_intermediate_size", "shared_intermediate_size"},
      sizes.width * config.count({"n_shared_experts", "num_shared_experts"}, 0, 64));
  sizes.latent_width = config.count({"moe_latent_size", "routed_expert_hidden_size"}, 0);
  const int64_t groups = config.count({"n_group", "num_expert_group"}, 1);
  if (const int64_t some = config.count({"topk_group"}, 1); some < groups)
    sizes.group_limit = fmt::format("{}/{}", some, groups);
  RouterStyle& router = style.router;
  router.is_sigmoid = usually_is_sigmoid;
  router.scale = config.number({"routed_scaling_factor"}, 1);
  if (!config.is("norm_topk_prob", usually_normalises))
    router.divides_by = router.is_sigmoid ? RouterStyle::Total::none : RouterStyle::Total::of_all;
  return style;
}

std::string layer_type(const ConfigKeys& config, int layer) {
  const Json* types = config.find({"layer_types"});
  if (types == nullptr || layer >= std::ssize(*types)) return "";
  if (!types->is_array() || !types->at(layer).is_string()) fail("layer_types must be a list of names");
  return types->at(layer).get<std::string>();
}

bool has_window(const ConfigKeys& config, int layer, bool otherwise) {
  const std::string type = layer_type(config, layer);
  if (type.empty()) return otherwise;
  if (type != "full_attention" && type != "sliding_attention" && type != "chunked_attention")
    fail("layer {} is a '{}', which fusesim has no model of", layer, printable(type));
  return type != "full_attention";
}

RopeStyle rope_of(const ConfigKeys& config, const char* type, RopeStyle usual) {
  const Json* stated = config.find({"rope_parameters", "rope_scaling"});
  if (stated != nullptr && stated->contains(type)) stated = &stated->at(type);
  const auto read = [&](const ConfigKeys& keys) {
    usual.base = keys.number({"rope_theta"}, usual.base);
    usual.share = std::min(keys.number({"partial_rotary_factor"}, usual.share), 1.0);
    if (keys.text({"rope_type", "type"}) == "linear") usual.stretch = keys.number({"factor"}, 1);
  };
  read(config);
  if (stated != nullptr && stated->is_object()) read(ConfigKeys(*stated));
  return usual;
}

}  // namespace fusesim::llm
