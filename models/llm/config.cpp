#include <filesystem>
#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/llm/quantisation.hpp"

namespace fusesim {
namespace {

namespace fs = std::filesystem;

constexpr size_t largest_file = size_t{16} << 20U;
constexpr int64_t most_layers = 1024;
/// With these limits no count of weights overflows.
constexpr int64_t most_heads = 8192;
constexpr int64_t most_words = 1 << 24;

/// The text model's keys, which override those of the enclosing file.
ConfigKeys keys_of_text_model(const Json& file) {
  ConfigKeys keys(file);
  if (const Json* text = keys.find({"text_config"}); text != nullptr && text->is_object()) keys.add(*text);
  return keys;
}

bool lists_layer(const ConfigKeys& config, const char* key, int64_t number) {
  const Json* list = config.find({key});
  if (list != nullptr && std::ssize(*list) > most_layers) fail("{} lists more than {} layers", key, most_layers);
  return list != nullptr && list->is_array() && std::ranges::count(*list, Json(number)) > 0;
}

/// The model_type, without the suffixes that only mark a text or vision-language variant.
std::string family_of(const ConfigKeys& config) {
  std::string type = config.text({"model_type"});
  for (const std::string_view part : {"_text", "_vl"}) {
    if (const size_t at = type.find(part); at != std::string::npos) type.erase(at, part.size());
  }
  return type == "qwen2_5" ? "qwen2" : type == "kimi_k2" ? "deepseek_v3" : type;
}

void require_known(const ConfigKeys& config, const std::string& family) {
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

void read_attention(ConfigKeys& config, Architecture& model) {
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

void read_mlp(ConfigKeys& config, const std::string& family, Architecture& model) {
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

bool has_window(const ConfigKeys& config, const std::string& family, int64_t layer) {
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

void read_layers(const ConfigKeys& config, const std::string& family, Architecture& model) {
  model.window = config.count({"sliding_window", "attention_chunk_size"}, 0, INT32_MAX);
  const int64_t step = std::max<int64_t>(config.count({"decoder_sparse_step", "interleave_moe_layer_step"}, 1), 1);
  const int64_t frequency = std::max<int64_t>(config.count({"moe_layer_freq"}, 1), 1);
  for (int64_t layer = 0; layer < std::ssize(model.layers); ++layer) {
    model.layers[layer] = {model.experts.count > 0 && layer >= config.count({"first_k_dense_replace"}, 0) &&
                               (layer + 1) % step == 0 && layer % frequency == 0 &&
                               !lists_layer(config, "mlp_only_layers", layer),
                           has_window(config, family, layer) && model.window > 0};
  }
}

/// A config, and the file beside it in which some tools state the quantisation.
struct CheckpointTexts {
  std::string config;
  std::string side_name;
  std::string side;

  bool operator==(const CheckpointTexts&) const = default;
};

void read_formats(const ConfigKeys& config, const CheckpointTexts& texts, const std::string& family,
                  Architecture& model) {
  const Json* own = config.find({"quantization_config", "compression_config"});
  if (own != nullptr && own->empty()) own = nullptr;
  const auto assign = [&](const ConfigKeys& keys) { assign_formats(read_quantisation(keys, model), family, model); };
  // ModelOpt may leave only its name in the config.
  const bool needs_side = own == nullptr || (own->is_object() && !own->contains("quant_algo") &&
                                             ConfigKeys(*own).text({"quant_method"}).starts_with("modelopt"));
  if (!needs_side || texts.side_name.empty()) {
    if (own != nullptr) at_place("quantization_config", [&] { assign(ConfigKeys(*own)); });
    return;
  }
  at_place(texts.side_name, [&] {
    read_json(texts.side, [&](const Json& side) {
      ConfigKeys keys(side);
      if (own != nullptr) keys.add(*own);
      if (const Json* inner = keys.find({"quantization"})) keys.add(*inner);
      assign(keys);
    });
  });
}

void read_dtypes(const ConfigKeys& config, const CheckpointTexts& texts, const std::string& family,
                 Architecture& model) {
  // A model that is stored in fp32 is still served in 16 bits.
  if (config.text({"torch_dtype", "dtype"}) == "float16") model.dtype = DType::fp16;
  model.store_all_as(WeightFormat::plain(model.dtype));
  try {
    read_formats(config, texts, family, model);
  } catch (const Error& error) {
    // The error is deferred, because --dtype may replace the formats.
    model.quantisation_fault = error.what();
    model.store_all_as(WeightFormat::plain(model.dtype));
  }
}

Architecture read_config(const Json& file, const CheckpointTexts& texts) {
  ConfigKeys config = keys_of_text_model(file);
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
  read_dtypes(config, texts, family, model);
  return model;
}

CheckpointTexts read_checkpoint(const fs::path& path) {
  CheckpointTexts texts{read_text_file(path, largest_file)};
  // A config with another name may share its folder with other models' files.
  if (lower_case(path.filename().string()) != "config.json") return texts;
  for (const char* name : {"hf_quant_config.json", "quantize_config.json", "quant_config.json"}) {
    if (std::error_code ignored; fs::exists(path.parent_path() / name, ignored))
      return {texts.config, name, read_text_file(path.parent_path() / name, largest_file)};
  }
  return texts;
}

/// Sweeps and tuning ask for one model again and again, and its lists of modules may be long.
Architecture architecture_in(const CheckpointTexts& texts) {
  thread_local std::optional<std::pair<CheckpointTexts, Architecture>> last;
  if (!last || last->first != texts)
    read_json(texts.config, [&](const Json& file) { last.emplace(texts, read_config(file, texts)); });
  return last.value().second;
}

}  // namespace

Architecture load_architecture(const std::string& name_or_path) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(name_or_path, ignored);
  const std::string path = is_folder ? (fs::path(name_or_path) / "config.json").string() : name_or_path;
  std::string name = fs::path(path).stem();
  if (name == "config") name = fs::absolute(path, ignored).parent_path().filename();
  CheckpointTexts texts;
  if (fs::exists(path, ignored) || is_folder || lower_case(path).ends_with(".json")) {
    texts = read_checkpoint(path);
  } else {
    std::vector<std::string> names;
    for (const auto& known : known_models()) names.push_back(known.first);
    if (path.find_first_of("/\\") != std::string::npos)
      fail("{}: there is no such file or folder. Without one, give a name alone: {}", printable(path), join(names));
    std::tie(name, texts.config) = known_models()[index_of_name("model", path, names)];
  }
  Architecture model = at_place(path, [&] { return architecture_in(texts); });
  model.name = printable(name);
  return model;
}

}  // namespace fusesim
