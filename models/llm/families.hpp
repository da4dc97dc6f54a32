#pragma once

#include "fusesim/models/llm/config_keys.hpp"
#include "fusesim/models/llm/net.hpp"

namespace fusesim::llm {

// With these limits, and those of ConfigKeys, no count of weights overflows.
inline constexpr int64_t most_layers = 1024;
inline constexpr int64_t most_heads = 8192;
inline constexpr int64_t most_words = 1 << 24;

/// A model_type, and the function that writes its forward pass from a config.
struct Family {
  std::string name;
  Tensor (*forward)(Net& net, ConfigKeys& config);
};

/// families/all_families.cpp lists them.
const std::vector<Family>& all_families();

/// The model_type, without the suffixes that only mark a text or vision-language variant.
std::string family_of(const ConfigKeys& config);

/// The heads of attention, from the keys that most configs have.
AttentionStyle attention_of(ConfigKeys& config, int64_t hidden, bool usually_has_bias = false);

/// Latent attention, which is sparse if the config has an indexer.
LatentStyle latent_of(ConfigKeys& config, const NormStyle& norm, const RopeStyle& rotation);

/// The sizes of the experts and the router's style, from the keys that most configs have.
ExpertsStyle experts_of(ConfigKeys& config, bool usually_is_sigmoid = true, bool usually_normalises = true);

/// The layer's entry of `layer_types`; empty if there is none.
std::string layer_type(const ConfigKeys& config, int layer);

/// Whether `layer_types` gives the layer a window; `otherwise` if it does not say.
bool has_window(const ConfigKeys& config, int layer, bool otherwise);

/// The rotary embedding of the layers of one `type`, as either generation of configs states it. Of the ways to scale
/// it, only `linear` is read.
RopeStyle rope_of(const ConfigKeys& config, const char* type, RopeStyle usual);

}  // namespace fusesim::llm
