#include "fusesim/models/llm/nearest_family.hpp"

#include <nlohmann/json.hpp>
#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim::llm {
namespace {

bool holds_any(const std::string& key, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return key.find(part) != std::string::npos; });
}

[[noreturn]] void refuse_type(const std::string& type, const std::string& cause) {
  std::vector<std::string> names(all_families().size());
  std::ranges::transform(all_families(), names.begin(), &Family::name);
  fail("{}{}. fusesim knows the layers of {}; if this model's are those of one, put that name as its model_type",
       type.empty() ? "it names no model_type"
                    : fmt::format("the layers of the model_type '{}' are not known", printable(type)),
       cause, join(names));
}

/// The first of these keys that a config has tells its family.
std::string nearest_name(const ConfigKeys& config) {
  constexpr std::array<std::pair<const char*, const char*>, 11> signs{{{"compress_ratios", "deepseek_v4"},
                                                                       {"linear_attn_config", "kimi_linear"},
                                                                       {"kv_lora_rank", "deepseek_v3"},
                                                                       {"linear_num_value_heads", "qwen3_next"},
                                                                       {"hybrid_override_pattern", "nemotron_h"},
                                                                       {"hybrid_layer_pattern", "mimo_v2_flash"},
                                                                       {"global_head_dim", "gemma4"},
                                                                       {"n_routed_experts", "glm4_moe"},
                                                                       {"num_experts", "qwen3_moe"},
                                                                       {"num_local_experts", "mixtral"},
                                                                       {"hidden_size", "llama"}}};
  const auto* sign = std::ranges::find_if(
      signs, [&](const auto& each) { return config.has(each.first) && *config.find({each.first}) != Json(0); });
  return sign != signs.end() ? sign->second : "gpt2";
}

}  // namespace

const Family& family_for(ConfigKeys config) {
  const std::string type = family_of(config);
  const std::vector<Family>& families = all_families();
  if (const auto found = std::ranges::find(families, type, &Family::name); found != families.end()) return *found;
  config.required({"num_hidden_layers", "n_layer"}, most_layers);
  config.required({"hidden_size", "n_embd"});
  config.required({"vocab_size"}, most_words);
  config.required({"num_attention_heads", "n_head"}, most_heads);
  config.required({"intermediate_size", "moe_intermediate_size"});
  if (!config.missing.empty()) refuse_type(type, "; it has no " + join(config.missing));
  if (type.empty()) refuse_type(type, "");
  return *std::ranges::find(families, nearest_name(config), &Family::name);
}

std::string guess_of(const std::string& type, const Family& family, std::vector<std::string> unread) {
  // These keys change no shape.
  std::erase_if(unread, [](const std::string& key) {
    return key.starts_with("output_") ||
           holds_any(key, {"token_id", "dropout", "initializer", "architectures", "auto_map", "transformers_version",
                           "use_cache", "dtype", "model_type", "max_position", "quantization_config", "text_config",
                           "vision", "audio", "name_or_path", "loss", "hidden_act", "pretraining", "ep_size"});
  });
  for (const std::string& key : unread) {
    const bool is_recurrent = family.name == "nemotron_h" || family.name == "qwen3_next";
    const bool has_experts = family.name != "llama" && family.name != "gpt2";
    if ((!is_recurrent && holds_any(key, {"mamba", "ssm_", "conv_", "linear_"})) ||
        (!has_experts && holds_any(key, {"experts", "moe_"})) || holds_any(key, {"block_configs", "encoder_layers"}))
      refuse_type(type, fmt::format(", and its {} shows layers that {} lacks", printable(key), family.name));
  }
  return fmt::format("--config: the model_type '{}' is not known, so it is read as {}{}", printable(type), family.name,
                     unread.empty() ? "" : ", which ignores " + printable(join(unread).substr(0, 1000)));
}

}  // namespace fusesim::llm
