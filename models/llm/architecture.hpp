#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "fusesim/models/schedule/schedule.hpp"

namespace fusesim {
namespace llm {

class Net;
struct Tensor;

/// A family's function with its config. It returns the logits.
using Forward = std::function<Tensor(Net&)>;

}  // namespace llm

/// A decoder-only model: its forward function, and what one run of that over all layers has shown.
struct Architecture {
  struct Layer {
    uint64_t structure = 0;               ///< A hash of its nodes and their shapes.
    int64_t window = 0;                   ///< 0 if its queries see all keys.
    std::string attention{};              ///< "sparse " or "recurrent ", if its attention is such.
    std::optional<size_t> experts{};      ///< The index of the routed experts' first matrix. Their second one follows.
    std::vector<WeightFormat> formats{};  ///< Those of its matrices, in the order of their use.

    bool operator==(const Layer&) const = default;
  };

  /// All layers with experts have the same.
  struct Experts {
    int64_t count = 0;
    int64_t top_k = 0;
    int64_t width = 0;
    int64_t shared_width = 0;
    std::string group_limit{};  ///< The text for --group-limit.
    int64_t latent_width = 0;   ///< If not 0, tokens are projected down to this for the routed experts.

    bool operator==(const Experts&) const = default;
  };

  std::string name;
  llm::Forward forward;
  std::vector<Layer> layers;
  int64_t parameters = 0;
  int64_t hidden = 0;
  std::set<std::pair<int64_t, int64_t>> heads;  ///< Each count of heads that attention has, with its key heads.
  int64_t positions = 0;                        ///< Those of a learned embedding; 0 with rotary embeddings.
  Experts experts;
  DType dtype = DType::bf16;  ///< The dtype of activations, embeddings and vectors.
  WeightFormat head_format;
  std::optional<DType> cache_dtype;  ///< The KV cache's dtype, if the checkpoint quantises it.
  std::string quantisation_fault;    ///< Why the formats could not be read. They are then plain.
  std::string guess;                 ///< If its model_type is not known, a warning that says what it is read as.

  /// Gives the layers' matrices this format, and the head the plain format of `dtype`.
  void store_all_as(WeightFormat format) {
    for (Layer& layer : layers) std::ranges::fill(layer.formats, format);
    head_format = WeightFormat::plain(dtype);
  }
};

/// Loads a Hugging Face config.json, a folder that has one, or a built-in model by name.
Architecture load_architecture(const std::string& name_or_path);

/// The built-in models, each with its config.
const std::vector<std::pair<std::string, std::string>>& known_models();

}  // namespace fusesim
