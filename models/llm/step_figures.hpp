#pragma once

#include "fusesim/models/llm/step.hpp"

namespace fusesim {

/// What one rank holds of one layer, in elements.
struct LayerShare {
  double attention = 0;
  double mlp = 0;          ///< With the shared experts.
  double routed = 0;       ///< Its experts, which have replicas of their own.
  double unquantised = 0;  ///< The router and the vectors.
  double bytes = 0;        ///< Of all these, as inference stores them.
};

LayerShare share_of(const ModelStep& step, const LayerKind& kind);
/// The same of the embeddings and the head. A pipeline's last stage has only the head.
double outer_share_of(const ModelStep& step);
/// The parameters that a rank's optimiser updates.
double optimised_share_of(const ModelStep& step);

/// On a device of the fullest stage, in bytes.
struct StepMemory {
  double weights = 0;
  double kv_cache = 0;
  double activations = 0;
  double gradients = 0;
  double optimiser = 0;
  double staging = 0;

  double total() const { return weights + kv_cache + activations + gradients + optimiser + staging; }
  /// Each with its name.
  std::vector<std::pair<const char*, double>> parts() const;
};

StepMemory memory_of(const ModelStep& step);

// Over all devices.
double tokens_of(const ModelStep& step);
/// Of the matrices and of attention. What is recomputed or padded does not count.
double flops_of(const ModelStep& step);

}  // namespace fusesim
