#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusesim/models/schedule/schedule.hpp"

namespace fusesim {

/// A decoder-only transformer, by its dimensions.
struct Architecture {
  /// The formats of a layer's matrices.
  struct Formats {
    WeightFormat qkv;  ///< In latent attention, these are the down-projections.
    WeightFormat query_up;
    WeightFormat key_up;
    WeightFormat out;
    MlpFormats mlp;  ///< In a layer with experts, these are the shared experts.
    MlpFormats experts;

    std::array<WeightFormat*, 8> all() {
      return {&qkv, &query_up, &key_up, &out, &mlp.up, &mlp.down, &experts.up, &experts.down};
    }
    bool operator==(const Formats&) const = default;
  };

  struct Layer {
    bool has_experts = false;
    bool has_window = false;
    Formats formats{};

    bool operator==(const Layer&) const = default;
  };

  /// The elements of attention's matrices.
  struct AttentionWeights {
    int64_t qkv = 0;
    int64_t query_up = 0;
    int64_t key_up = 0;
    int64_t out = 0;

    int64_t total() const { return qkv + query_up + key_up + out; }
  };

  /// Multi-head latent attention. A head's keys are `head_width` wide, of which `rope` are shared by all heads.
  struct Latent {
    int64_t query_rank = 0;  ///< 0: queries are projected directly.
    int64_t key_rank = 0;    ///< 0: the attention is not latent.
    int64_t rope = 0;
  };

  struct Experts {
    int64_t count = 0;
    int64_t top_k = 0;
    int64_t width = 0;
    int64_t shared_width = 0;
    std::string group_limit;  ///< The text for --group-limit.
  };

  /// Vectors beside the matrices. They count as parameters, and cost no time.
  struct Vectors {
    bool qkv_bias = false;
    bool out_bias = false;
    bool mlp_bias = false;  ///< The experts and their router have this bias too.
    bool norm_bias = false;
    bool head_norms = false;  ///< The queries and the keys have per-head norms.
    bool sinks = false;
    bool shared_gate = false;
  };

  std::string name;
  std::vector<Layer> layers;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t head_width = 0;
  int64_t value_width = 0;
  int64_t window = 0;
  int64_t mlp_width = 0;
  int64_t vocabulary = 0;
  int64_t positions = 0;  ///< The positions of a learned embedding; 0 with rotary embeddings.
  bool is_gated = true;
  bool is_tied = false;
  Latent latent;
  Experts experts;
  Vectors vectors;
  DType dtype = DType::bf16;  ///< The dtype of activations, embeddings and vectors.
  WeightFormat head_format;
  std::optional<DType> cache_dtype;  ///< The KV cache's dtype, if the checkpoint quantises it.
  std::string quantisation_fault;    ///< Why the formats could not be read. They are then plain.

  bool is_latent() const { return latent.key_rank > 0; }

  // The elements of one layer's matrices.
  AttentionWeights attention_weights() const;
  int64_t mlp_weights(int64_t width) const { return (is_gated ? 3 : 2) * hidden * width; }
  int64_t vector_weights(Layer layer) const;
  /// The weights of the embeddings, the last norm and the head.
  int64_t outer_weights() const;

  /// Gives the layers' matrices this format, and the head the plain format of `dtype`.
  void store_all_as(WeightFormat format);

  int64_t parameters() const;
  /// The weights that a token is multiplied by in one layer.
  int64_t active_weights(Layer layer) const;
};

/// Loads a Hugging Face config.json, a folder that has one, or a built-in model by name.
Architecture load_architecture(const std::string& name_or_path);

/// The built-in models, each with its config.
const std::vector<std::pair<std::string, std::string>>& known_models();

}  // namespace fusesim
