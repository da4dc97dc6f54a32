#pragma once

#include "fusesim/models/llm/step.hpp"

namespace fusesim {

/// One rank's share of one layer, in elements.
struct LayerShare {
  double attention = 0;
  double mlp = 0;          ///< This count includes the shared experts.
  double routed = 0;       ///< The routed experts, which have their own replicas.
  double unquantised = 0;  ///< The router and the vectors.
  double bytes = 0;        ///< The bytes of all these, as inference stores them.
};

LayerShare share_of(const ModelStep& step, const LayerKind& kind);
/// One rank's share of the embeddings and the head, in elements. A pipeline's last stage has only the head.
double outer_share_of(const ModelStep& step);
/// The parameters that a rank's optimiser updates.
double optimised_share_of(const ModelStep& step);

/// The memory on a device of the fullest stage, in bytes.
struct StepMemory {
  double weights = 0;
  double kv_cache = 0;
  double activations = 0;
  double gradients = 0;
  double optimiser = 0;
  double staging = 0;

  double total() const { return weights + kv_cache + activations + gradients + optimiser + staging; }
  /// Each part with its name.
  std::vector<std::pair<const char*, double>> parts() const;
};

StepMemory memory_of(const ModelStep& step);

// The next two totals are over all devices.
double tokens_of(const ModelStep& step);
/// The FLOPs of the matrices and of attention. Recomputation and padding do not count.
double flops_of(const ModelStep& step);

}  // namespace fusesim
