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

bool has_window(const ConfigKeys& config, int layer, bool otherwise) {
  const Json* types = config.find({"layer_types"});
  if (types == nullptr || layer >= std::ssize(*types)) return otherwise;
  if (!types->is_array() || !types->at(layer).is_string()) fail("layer_types must be a list of names");
  const auto& type = types->at(layer).get_ref<const std::string&>();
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
