#include <filesystem>
#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/units.hpp"
#include "fusesim/models/llm/architecture.hpp"

namespace fusesim {
namespace {

namespace fs = std::filesystem;

constexpr size_t largest_file = size_t{16} << 20U;
constexpr int64_t most_layers = 1024;
/// With these limits no count of weights overflows.
constexpr int64_t widest = 1 << 19;
constexpr int64_t most_heads = 8192;
constexpr int64_t most_words = 1 << 24;

using Keys = std::initializer_list<const char*>;

/// The text model's keys, over those of the file that holds it.
class Config {
 public:
  explicit Config(const Json& file) {
    if (!file.is_object()) fail("it is no JSON object");
    for (const Json* part : {&file, file.contains("text_config") ? &file.at("text_config") : nullptr}) {
      if (part == nullptr || !part->is_object()) continue;
      for (const auto& [key, value] : part->items()) {
        if (!value.is_null()) values_[lower_case(key)] = value;
      }
    }
  }

  /// The first of the keys that it has.
  const Json* find(Keys keys) const {
    const auto* const key = std::ranges::find_if(keys, [&](const char* each) { return values_.contains(each); });
    return key == keys.end() ? nullptr : &values_.at(*key);
  }

  std::string text(Keys keys) const {
    const Json* value = find(keys);
    return value == nullptr ? "" : lower_case(trim(value->is_string() ? value->get<std::string>() : value->dump()));
  }

  bool is(const char* key, bool otherwise = false) const {
    return find({key}) == nullptr ? otherwise : text({key}) == "true";
  }

  int64_t count(Keys keys, int64_t otherwise, int64_t most = widest) const {
    return find(keys) == nullptr ? otherwise
                                 : at_place(*keys.begin(), [&] { return parse_integer(text(keys), 0, most); });
  }

  int64_t required(Keys keys, int64_t most = widest) {
    const int64_t value = count(keys, 0, most);
    if (value == 0) missing.emplace_back(*keys.begin());
    return std::max<int64_t>(value, 1);
  }

  bool lists(const char* key, int64_t number) const {
    const Json* list = find({key});
    if (list != nullptr && std::ssize(*list) > most_layers) fail("{} lists more than {} layers", key, most_layers);
    return list != nullptr && list->is_array() && std::ranges::count(*list, Json(number)) > 0;
  }

  std::vector<std::string> missing;

 private:
  Json values_ = Json::object();
};

/// Without what only says that a model has a text part.
std::string family_of(const Config& config) {
  std::string type = config.text({"model_type"});
  for (const std::string_view part : {"_text", "_vl"}) {
    if (const size_t at = type.find(part); at != std::string::npos) type.erase(at, part.size());
  }
  return type == "qwen2_5" ? "qwen2" : type == "kimi_k2" ? "deepseek_v3" : type;
}

void require_known(const Config& config, const std::string& family) {
  static const std::vector<std::string> families{"llama",       "llama4",    "mistral", "mixtral",   "phi3",
                                                 "qwen2",       "qwen2_moe", "qwen3",   "qwen3_moe", "deepseek_v2",
                                                 "deepseek_v3", "gpt_oss",   "gpt2"};
  const std::string lacks = config.missing.empty() ? "" : "; it has no " + join(config.missing);
  if (std::ranges::count(families, family) == 0) {
    fail("{}{}. fusesim knows the layers of {}; if this model's are those of one, put that name as its model_type",
         family.empty() ? "it names no model_type"
                        : fmt::format("the layers of the model_type '{}' are not known", printable(family)),
         lacks, join(families));
  }
  if (!lacks.empty()) fail("a {} needs more keys{}", family, lacks);
}

void read_attention(Config& config, Architecture& model) {
  model.heads = config.required({"num_attention_heads", "n_head"}, most_heads);
  model.key_heads = std::max<int64_t>(config.count({"num_key_value_heads"}, model.heads, most_heads), 1);
  model.head_width = model.value_width =
      std::max<int64_t>(config.count({"head_dim"}, model.hidden / model.heads, most_heads), 1);
  if (config.find({"kv_lora_rank"}) == nullptr) return;
  model.latent = {config.count({"q_lora_rank"}, 0), config.required({"kv_lora_rank"}),
                  config.required({"qk_rope_head_dim"}, most_heads)};
  model.head_width = config.required({"qk_nope_head_dim"}, most_heads) + model.latent.rope;
  model.value_width = config.required({"v_head_dim"}, most_heads);
  model.key_heads = model.heads;
}

void read_mlp(Config& config, const std::string& family, Architecture& model) {
  Architecture::Experts& experts = model.experts;
  experts.count = config.count({"n_routed_experts", "num_local_experts", "num_experts"}, 0, most_heads);
  model.mlp_width = family == "gpt2"
                        ? std::max<int64_t>(config.count({"n_inner", "intermediate_size"}, 4 * model.hidden), 1)
                        : config.required({"intermediate_size", "moe_intermediate_size"});
  if (family.ends_with("moe") || family == "mixtral" || family == "gpt_oss")
    config.required({"num_experts", "num_local_experts"});
  if (experts.count == 0) return;
  experts.top_k = config.required({"num_experts_per_tok", "experts_per_token"}, experts.count);
  experts.width = config.required({"moe_intermediate_size", "intermediate_size"});
  experts.shared_width =
      config.count({"shared_expert_intermediate_size"},
                   experts.width * config.count({"n_shared_experts"}, family == "llama4" ? 1 : 0, 64));
  model.mlp_width = std::max<int64_t>(config.count({"intermediate_size_mlp"}, model.mlp_width), 1);
  if (config.count({"topk_group"}, 1) < config.count({"n_group"}, 1))
    experts.group_limit = fmt::format("{}/{}", config.count({"topk_group"}, 1), config.count({"n_group"}, 1));
}

bool has_window(const Config& config, const std::string& family, int64_t layer) {
  if (const Json* types = config.find({"layer_types"}); types != nullptr && layer < std::ssize(*types)) {
    if (!types->is_array() || !types->at(layer).is_string()) fail("layer_types must be a list of names");
    const std::string type = types->at(layer);
    if (type != "full_attention" && type != "sliding_attention" && type != "chunked_attention")
      fail("layer {} is a '{}', which fusesim has no model of", layer, printable(type));
    return type != "full_attention";
  }
  if (family == "gpt_oss") return layer % 2 == 0;
  if (family == "llama4") return layer % 4 != 3;
  return !family.starts_with("qwen") ||
         (config.is("use_sliding_window") && layer >= config.count({"max_window_layers"}, 0));
}

void read_layers(const Config& config, const std::string& family, Architecture& model) {
  model.window = config.count({"sliding_window", "attention_chunk_size"}, 0, INT32_MAX);
  const int64_t step = std::max<int64_t>(config.count({"decoder_sparse_step", "interleave_moe_layer_step"}, 1), 1);
  const int64_t frequency = std::max<int64_t>(config.count({"moe_layer_freq"}, 1), 1);
  for (int64_t layer = 0; layer < std::ssize(model.layers); ++layer) {
    model.layers[layer] = {model.experts.count > 0 && layer >= config.count({"first_k_dense_replace"}, 0) &&
                               (layer + 1) % step == 0 && layer % frequency == 0 &&
                               !config.lists("mlp_only_layers", layer),
                           has_window(config, family, layer) && model.window > 0};
  }
}

/// None if the weights are neither FP8 nor FP4.
std::optional<DType> quantised_dtype(const Config& quantisation, DType otherwise) {
  if (const Json* groups = quantisation.find({"config_groups"}); groups != nullptr && groups->is_object()) {
    if (groups->empty()) return otherwise;
    const Json* weights = groups->front().contains("weights") ? &groups->front().at("weights") : nullptr;
    if (weights == nullptr || !weights->is_object()) return otherwise;
    const Config scheme(*weights);
    if (scheme.text({"type"}) != "float") return std::nullopt;
    return scheme.text({"num_bits"}) == "4"       ? DType::fp4
           : scheme.text({"strategy"}) == "block" ? DType::fp8_block
                                                  : DType::fp8;
  }
  const std::string method = quantisation.text({"quant_method"}) + " " + quantisation.text({"quant_algo"});
  if (method.find("fp4") != std::string::npos) return DType::fp4;
  if (method.find("fp8") == std::string::npos) return std::nullopt;
  return quantisation.find({"weight_block_size"}) != nullptr ? DType::fp8_block : DType::fp8;
}

void read_dtypes(const Config& config, Architecture& model) {
  const std::string named = config.text({"torch_dtype", "dtype"});
  // A model that is stored in fp32 is still served in 16 bits.
  if (named == "float16") model.dtype = DType::fp16;
  model.attention_dtype = model.mlp_dtype = model.dtype;
  const Json* quantisation = config.find({"quantization_config"});
  if (quantisation == nullptr) return;
  const Config inner(*quantisation);
  model.has_fp8_cache = inner.find({"kv_cache_scheme"}) != nullptr || inner.text({"kv_cache_quant_algo"}) == "fp8";
  const std::optional<DType> weights = quantised_dtype(inner, model.dtype);
  if (!weights) model.unknown_quantisation = "'" + printable(inner.text({"quant_method"})) + "'";
  model.mlp_dtype = weights.value_or(model.dtype);
  const auto spared = split(inner.text({"modules_to_not_convert", "ignore", "exclude_modules", "ignored_layers"}), ",");
  // By a pattern, or layer by layer.
  int64_t spared_layers = 0;
  for (const std::string& name : spared) {
    if (name.find("self_attn") == std::string::npos) continue;
    spared_layers += name.find_first_of("0123456789") == std::string::npos ? std::ssize(model.layers) : 1;
  }
  if (spared_layers < std::ssize(model.layers)) model.attention_dtype = model.mlp_dtype;
}

Architecture read_config(const Json& file) {
  Config config(file);
  const std::string family = family_of(config);
  const bool is_gpt2 = family == "gpt2";
  Architecture model;
  model.layers.resize(config.required({"num_hidden_layers", "n_layer"}, most_layers));
  model.hidden = config.required({"hidden_size", "n_embd"});
  model.vocabulary = config.required({"vocab_size"}, most_words);
  read_attention(config, model);
  read_mlp(config, family, model);
  if (family.starts_with("deepseek")) {
    config.required({"n_routed_experts", "num_experts", "num_local_experts"});
    config.required({"kv_lora_rank"});
  }
  require_known(config, family);
  if (model.heads % model.key_heads != 0)
    fail("its {} key heads do not divide its {} heads", model.key_heads, model.heads);
  read_layers(config, family, model);
  read_dtypes(config, model);
  model.is_gated = !is_gpt2;
  model.is_tied = config.is("tie_word_embeddings", is_gpt2);
  model.positions = is_gpt2 ? config.count({"n_positions", "n_ctx"}, 1024) : 0;
  const bool has_bias = config.is("attention_bias", is_gpt2 || family == "gpt_oss");
  model.vectors = {.qkv_bias = has_bias || family.starts_with("qwen2"),
                   .out_bias = has_bias,
                   .mlp_bias = config.is("mlp_bias", is_gpt2 || family == "gpt_oss"),
                   .norm_bias = is_gpt2,
                   .head_norms = family.starts_with("qwen3"),
                   .sinks = family == "gpt_oss",
                   .shared_gate = family == "qwen2_moe"};
  return model;
}

}  // namespace

Architecture load_architecture(const std::string& name_or_path) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(name_or_path, ignored);
  const std::string path = is_folder ? (fs::path(name_or_path) / "config.json").string() : name_or_path;
  std::string name = fs::path(path).stem();
  if (name == "config") name = fs::absolute(path, ignored).parent_path().filename();
  std::string text;
  if (fs::exists(path, ignored) || is_folder || lower_case(path).ends_with(".json")) {
    text = read_text_file(path, largest_file);
  } else {
    std::vector<std::string> names;
    for (const auto& known : known_models()) names.push_back(known.first);
    std::tie(name, text) = known_models()[index_of_name("model", fs::path(path).filename().string(), names)];
  }
  Architecture model;
  at_place(path, [&] { read_json(text, [&](const Json& file) { model = read_config(file); }); });
  model.name = printable(name);
  return model;
}

}  // namespace fusesim
