#include "fusesim/models/llm/quantisation.hpp"

#include <nlohmann/json.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

constexpr int64_t usual_group = 128;
constexpr int64_t mx_group = 32;
constexpr int64_t nvfp4_group = 16;
/// Where a checkpoint states only its MXFP4 weights, engines multiply them by FP8 activations.
constexpr WeightFormat mxfp4_by_fp8{DType::fp8, 0.5, 1.0 / mx_group};

bool mentions(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

/// The strings in a list, or in its nested lists.
std::vector<std::string> entries_of(const Json* list) {
  std::vector<std::string> entries;
  if (list == nullptr) return entries;
  if (list->is_string()) return {list->get<std::string>()};
  if (!list->is_array()) fail("modules are named by a list of texts");
  for (const Json& item : *list) std::ranges::move(entries_of(&item), std::back_inserter(entries));
  return entries;
}

/// Calls `visit(key, value)` for the members of an object, if it is there.
template <typename Visit>
void for_each_member(const Json* object, const Visit& visit) {
  if (object == nullptr || object->empty()) return;
  if (!object->is_object()) fail("modules get their schemes from an object");
  for (const auto& member : object->items())
    at_place(printable(member.key().substr(0, 80)), [&] { visit(member.key(), ConfigKeys(member.value())); });
}

/// The number of weights that share a scale. 0 means a whole row or more, whose scales take negligible space.
int64_t group_of(const ConfigKeys& keys, int64_t otherwise) {
  const ConfigKeys::Keys names{"group_size", "q_group_size"};
  return keys.text(names).starts_with('-') ? 0 : keys.count(names, otherwise);
}

/// The number format of weights or of activations.
struct Encoding {
  int64_t bits = 16;
  bool is_float = true;
  int64_t group = 0;
  bool in_blocks = false;
  bool has_zero_points = false;

  bool is_narrow() const { return bits < 16; }
};

class QuantisationReader {
 public:
  QuantisationReader(const ConfigKeys& keys, const Architecture& model)
      : keys_(keys),
        plain_(WeightFormat::plain(model.dtype)),
        has_experts_(model.experts.count > 0),
        method_(canonical_name(keys.text({"quant_method", "method"}))),
        result_{.otherwise = plain_, .head = plain_} {}

  Quantisation read() && {
    const bool is_compressed_tensors =
        method_ == "compressed-tensors" || (keys_.has("config_groups") && !keys_.has("quant_algo"));
    naming_ = is_compressed_tensors && !method_.starts_with("modelopt") ? Naming::whole : Naming::parts;
    for (const char* key : {"ignore", "modules_to_not_convert", "exclude_modules", "ignored_layers", "exclude",
                            "llm_int8_skip_modules", "skip_modules"})
      at_place(key, [&] { add_all(keys_.find({key}), plain_); });
    read_cache();
    refuse_sparsity();
    if (is_compressed_tensors) {
      read_config_groups();
    } else if (keys_.has("quant_algo") || method_.starts_with("modelopt")) {
      read_modelopt();
    } else if (keys_.has("global_quant_config")) {
      read_quark();
    } else {
      read_by_method();
    }
    return std::move(result_);
  }

 private:
  void add(const std::string& entry, WeightFormat format) { result_.rules.add(entry, naming_, format); }

  void add_all(const Json* list, WeightFormat format) {
    for (const std::string& entry : entries_of(list)) add(entry, format);
  }

  /// A group of integers has a 16-bit scale, and one of floats an 8-bit scale.
  WeightFormat format_of(Encoding weights, Encoding activations) const {
    if (!weights.is_narrow()) return plain_;
    if (weights.bits < 1 || weights.bits > 8) fail("weights of {} bits are not known", weights.bits);
    const double bytes = real(weights.bits) / 8;
    const double bytes_per_group = (weights.is_float ? 1 : 2) + (weights.has_zero_points ? bytes : 0);
    WeightFormat format{plain_.math, bytes, weights.group > 0 ? bytes_per_group / real(weights.group) : 0};
    if (!activations.is_narrow()) return format;
    const bool in_blocks = weights.in_blocks || (weights.bits == 8 && weights.group > 0);
    format.math = !activations.is_float                        ? DType::int8
                  : activations.bits == 4 && weights.bits == 4 ? DType::fp4
                  : in_blocks                                  ? DType::fp8_block
                                                               : DType::fp8;
    return format;
  }

  /// The format for a name such as FP8, NVFP4, W4A16_AWQ or W4A8_MXFP4_FP8.
  WeightFormat format_named(const std::string& name, const ConfigKeys& keys) const {
    if (name.empty() || name == "no-quant" || name == "none") return plain_;
    const auto has = [&](std::string_view part) { return mentions(name, part); };
    const bool has_widths = name.starts_with("w4a") || name.starts_with("w8a");
    if (!has_widths && !has("fp4") && !has("fp8") && !has("int4") && !has("int8"))
      fail("the method '{}' is not known", printable(name));
    const bool has_four = name.starts_with("w4") || has("fp4") || has("int4");
    const bool is_float = has_four ? has("fp4") : has("fp8");
    const int64_t group = has("mxfp") ? mx_group : has("fp4") ? nvfp4_group : has_four ? usual_group : 0;
    const Encoding weights{.bits = has_four ? 4 : 8,
                           .is_float = is_float,
                           .group = group > 0 ? group_of(keys, group) : 0,
                           .in_blocks = has("block") || has("-pb") || keys.has("weight_block_size")};
    const bool only_weights = has("a16") || (!is_float && !has_widths && !has("-sq")) || (has("-wo") && !has("-pb")) ||
                              keys.text({"activation_scheme"}) == "none";
    if (only_weights) return format_of(weights, {});
    const bool has_eight = !has_four || has("a8") || has("fp8");
    const bool has_integers = has("int8") || has("qserve") || (!has_four && !is_float);
    return format_of(weights, {.bits = has_eight ? 8 : 4, .is_float = !has_integers});
  }

  static Encoding compressed_encoding(const Json* scheme) {
    if (scheme == nullptr) return {};
    const ConfigKeys keys(*scheme);
    return {keys.count({"num_bits"}, 8), keys.text({"type"}) == "float", group_of(keys, 0),
            keys.text({"strategy"}) == "block", !keys.is("symmetric", true)};
  }

  /// A target is a module's name or its class, and names come first.
  void read_config_groups() {
    std::optional<WeightFormat> experts_format;
    for_each_member(keys_.find({"config_groups"}), [&](const std::string& /*unused*/, const ConfigKeys& group) {
      const WeightFormat format = format_of(compressed_encoding(group.find({"weights"})),
                                            compressed_encoding(group.find({"input_activations"})));
      if (!group.has("weights")) return;
      if (!group.has("targets")) result_.otherwise = format;
      for (const std::string& target : entries_of(group.find({"targets"}))) {
        if (target == "Linear") result_.otherwise = format;
        if (target.ends_with("Experts") || target == "FusedMoE") experts_format = format;
        if (mentions(target, "lm_head")) result_.head = format;
        add(target, format);
      }
    });
    if (experts_format) add("experts", *experts_format);
  }

  void read_modelopt() {
    const std::string algorithm = canonical_name(keys_.text({"quant_algo"}));
    if (algorithm != "mixed-precision") {
      if (algorithm.empty() && method_ == "modelopt" && !result_.cache)
        fail("it has no quant_algo; put the checkpoint's hf_quant_config.json beside config.json");
      const bool is_in_method = algorithm.empty() && method_.starts_with("modelopt-");
      result_.otherwise = format_named(is_in_method ? method_ : algorithm, keys_);
      return;
    }
    if (!keys_.has("quantized_layers")) fail("MIXED_PRECISION needs its quantized_layers");
    for_each_member(keys_.find({"quantized_layers"}), [&](const std::string& name, const ConfigKeys& layer) {
      const WeightFormat format = format_named(canonical_name(layer.text({"quant_algo"})), layer);
      if (mentions(name, "lm_head")) result_.head = format;
      add(name, format);
    });
  }

  /// Quark may quantise in stages, of which the last is stored.
  static Encoding quark_encoding(const Json* scheme) {
    if (scheme == nullptr || scheme->empty()) return {};
    const ConfigKeys keys(scheme->is_array() ? scheme->back() : *scheme);
    if (keys.is("is_scale_quant") && scheme->is_array() && scheme->size() > 1) return quark_encoding(&scheme->front());
    const std::string dtype = keys.text({"dtype"}) == "mx" ? keys.text({"mx_element_dtype"}) : keys.text({"dtype"});
    const size_t digit = dtype.find_first_of("123456789");
    if (digit == std::string::npos) fail("the dtype '{}' is not known", printable(dtype));
    const bool is_float = !mentions(dtype, "int");
    return {std::strtol(dtype.c_str() + digit, nullptr, 10), is_float, group_of(keys, 0),
            keys.text({"qscheme"}) == "per_block", !is_float && !keys.is("symmetric", true)};
  }

  void read_quark() {
    const auto format_in = [&](const ConfigKeys& scheme) {
      return format_of(quark_encoding(scheme.find({"weight"})), quark_encoding(scheme.find({"input_tensors"})));
    };
    for_each_member(keys_.find({"layer_quant_config"}), [&](const std::string& name, const ConfigKeys& scheme) {
      add(name, format_in(scheme));
      if (name.ends_with("k_proj") && quark_encoding(scheme.find({"output_tensors"})).bits == 8)
        result_.cache = DType::fp8;
    });
    if (const Json* cache = keys_.find({"kv_cache_quant_config"}); cache != nullptr && !cache->empty())
      result_.cache = DType::fp8;
    result_.otherwise = format_in(ConfigKeys(*keys_.find({"global_quant_config"})));
  }

  /// The format of AWQ, GPTQ and similar methods: integer weights with 16-bit activations. `own` overrides the
  /// checkpoint's keys.
  WeightFormat packed_integers(const ConfigKeys& own) const {
    const ConfigKeys::Keys bits{"bits", "w_bit", "nbits"};
    return format_of({.bits = own.count(bits, keys_.count(bits, 4)),
                      .is_float = false,
                      .group = group_of(own, group_of(keys_, usual_group)),
                      .has_zero_points = keys_.is("zero_point", !keys_.is("sym", method_ != "awq"))},
                     {});
  }

  void read_packed_integers() {
    const WeightFormat usual = packed_integers(keys_);
    for_each_member(keys_.find({"dynamic"}), [&](const std::string& rule, const ConfigKeys& own) {
      const bool is_signed = rule.starts_with("-:") || rule.starts_with("+:");
      add("re:" + rule.substr(is_signed ? 2 : 0), rule.starts_with("-:") ? plain_ : packed_integers(own));
    });
    for_each_member(keys_.find({"extra_config"}),
                    [&](const std::string& name, const ConfigKeys& own) { add(name, packed_integers(own)); });
    const Json* only = keys_.find({"modules_in_block_to_quantize"});
    add_all(only, usual);
    if (only == nullptr) result_.otherwise = usual;
    if (keys_.is("lm_head")) result_.head = usual;
  }

  void read_bitsandbytes() {
    const auto loads = [&](const char* key, const char* saved) { return keys_.is(key, keys_.is(saved)); };
    // 64 weights share a scale in fp32, or in 8 bits if the scales are quantised too.
    const double scale_bytes = (keys_.is("bnb_4bit_use_double_quant") ? 1.0 : 4.0) / 64;
    if (loads("load_in_4bit", "_load_in_4bit")) {
      result_.otherwise = {plain_.math, 0.5, scale_bytes};
    } else if (loads("load_in_8bit", "_load_in_8bit")) {
      result_.otherwise = WeightFormat::plain(DType::int8);
    } else {
      fail("bitsandbytes needs load_in_4bit or load_in_8bit");
    }
  }

  void read_by_method() {
    static const std::vector<std::string> integer_methods{"awq",         "gptq",       "marlin",    "awq-marlin",
                                                          "gptq-marlin", "auto-round", "moe-wna16", "intel/auto-round"};
    const bool has_bits = keys_.find({"bits", "w_bit"}) != nullptr;
    const bool has_floats = mentions(keys_.text({"data_type", "mode"}), "fp");
    if (!has_floats && (std::ranges::count(integer_methods, method_) > 0 || (method_.empty() && has_bits)))
      return read_packed_integers();
    if (method_ == "bitsandbytes" || keys_.has("load_in_4bit") || keys_.has("load_in_8bit")) return read_bitsandbytes();
    if (method_.empty() && !result_.cache) fail("it names no quant_method");
    const WeightFormat format = method_ == "mxfp4" ? mxfp4_by_fp8 : format_named(method_, keys_);
    // These two methods quantise only the experts. With W4AFP8, all other weights are in block FP8.
    if (!has_experts_ || (method_ != "mxfp4" && method_ != "w4afp8")) {
      result_.otherwise = format;
      return;
    }
    add("experts", format);
    if (method_ == "w4afp8") result_.otherwise = WeightFormat::plain(DType::fp8_block);
  }

  void read_cache() {
    const Json* scheme = keys_.find({"kv_cache_scheme", "kv_cache_quant_algo"});
    if (scheme == nullptr) return;
    if (scheme->is_object()) {
      const ConfigKeys keys(*scheme);
      result_.cache = keys.count({"num_bits"}, 8) == 4 ? DType::fp4
                      : keys.text({"type"}) == "int"   ? DType::int8
                                                       : DType::fp8;
      return;
    }
    const std::string name = lower_case(flag_text(*scheme));
    if (name.empty() || name == "none" || name == "no_quant") return;
    result_.cache = mentions(name, "fp8") || name == "static" || name == "dynamic"
                        ? DType::fp8
                        : at_place("the cache", [&] { return parse_dtype(name); });
  }

  void refuse_sparsity() const {
    const Json* sparsity = keys_.find({"sparsity_config"});
    if (sparsity != nullptr && sparsity->is_object() && ConfigKeys(*sparsity).text({"sparsity_structure"}) == "2:4")
      fail("sparsity_config: fusesim has no model of sparse GEMMs");
  }

  const ConfigKeys& keys_;
  WeightFormat plain_;
  bool has_experts_;
  std::string method_;
  Naming naming_ = Naming::parts;
  Quantisation result_;
};

}  // namespace

Quantisation read_quantisation(const ConfigKeys& keys, const std::string& expert_dtype, const Architecture& model) {
  Quantisation quantisation = QuantisationReader(keys, model).read();
  if (mentions(expert_dtype, "fp4")) quantisation.rules.add("experts", Naming::parts, mxfp4_by_fp8);
  return quantisation;
}

}  // namespace fusesim
