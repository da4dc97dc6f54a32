#include <filesystem>
#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/json.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/models/llm/families.hpp"
#include "fusesim/models/llm/nearest_family.hpp"
#include "fusesim/models/llm/survey.hpp"

namespace fusesim {
namespace {

namespace fs = std::filesystem;

constexpr size_t largest_file = size_t{16} << 20U;

/// The text model's keys, which override those of the enclosing file.
ConfigKeys keys_of_text_model(const Json& file) {
  ConfigKeys keys(file);
  if (const Json* text = keys.find({"text_config"}); text != nullptr && text->is_object()) keys.add(*text);
  return keys;
}

/// A config, and the file beside it in which some tools state the quantisation.
struct CheckpointTexts {
  std::string config;
  std::string side_name;
  std::string side;

  bool operator==(const CheckpointTexts&) const = default;
};

void read_formats(const ConfigKeys& config, const CheckpointTexts& texts, const llm::Survey& found,
                  Architecture& model) {
  const Json* own = config.find({"quantization_config", "compression_config"});
  if (own != nullptr && own->empty()) own = nullptr;
  const auto assign = [&](const ConfigKeys& keys) {
    assign_formats(read_quantisation(keys, config.text({"expert_dtype"}), model), found, model);
  };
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

/// The keys point into the files, so the function keeps those too.
llm::Forward forward_of(const llm::Family& family, const ConfigKeys& config, const std::shared_ptr<const Json>& files) {
  return [files, keys = std::make_shared<const ConfigKeys>(config), &family](llm::Net& net) {
    ConfigKeys own = *keys;
    const llm::Tensor logits = family.forward(net, own);
    if (!own.missing.empty()) fail("a {} needs more keys; it has no {}", family.name, join(own.missing));
    return logits;
  };
}

Architecture read_config(const Json& parsed, const CheckpointTexts& texts) {
  const std::string type = llm::family_of(keys_of_text_model(parsed));
  const llm::Family& family = llm::family_for(keys_of_text_model(parsed));
  const auto files = std::make_shared<const Json>(Json::array({parsed, Json{{"model_type", family.name}}}));
  ConfigKeys config = keys_of_text_model(files->front());
  config.add(files->back());
  Architecture model;
  // A model that is stored in fp32 is still served in 16 bits.
  if (config.text({"torch_dtype", "dtype"}) == "float16") model.dtype = DType::fp16;
  std::set<std::string> read;
  ConfigKeys watched = config;
  watched.read = &read;
  model.forward = forward_of(family, watched, files);
  const llm::Survey found = llm::survey(model);
  model.forward = forward_of(family, config, files);
  if (type != family.name) model.guess = llm::guess_of(type, family, watched.unread());
  for (const auto& [heads, key_heads] : model.heads) {
    if (heads % key_heads != 0) fail("its {} key heads do not divide its {} heads", key_heads, heads);
  }
  try {
    read_formats(config, texts, found, model);
  } catch (const Error& error) {
    // The error is deferred, because --dtype may replace the formats.
    model.quantisation_fault = error.what();
    model.store_all_as(WeightFormat::plain(model.dtype));
  }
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
