#pragma once

#include "fusesim/models/graph/graph.hpp"
#include "fusesim/models/ops/context/context_attention.hpp"

// What a model's graph implies, over all that it repeats.

namespace fusesim::graphs {

/// The FLOPs of the forward pass's products and attention, on all ranks.
double forward_flops(const Graph& graph);

/// The bytes on one device.
struct Memory {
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

/// The peak of live tensors on each pipeline rank of a placed graph, whose largest micro-batch must be its last.
std::vector<Memory> peak_memory(const Graph& graph, const Pipeline& pipeline, ContextSchedule context);
/// The tensors that make up that peak, for a timeline to follow.
StepMemory step_memory(const Graph& graph, ContextSchedule context);

}  // namespace fusesim::graphs
