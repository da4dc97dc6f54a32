#pragma once

#include "fusesim/sim/engine/pipeline.hpp"
#include "fusesim/sim/engine/steady_state.hpp"

// Writes a pass out as the sections of its sample, in the order in which a real stage runs them.

namespace fusesim::engine {

/// One run of a section.
struct SectionRun {
  int section = 0;
  double time = 0;
  int part = 0;   ///< An index among the stage's parts.
  int phase = 0;  ///< Some passes go through the stage twice: for the replicas' traffic, and for their own work.
  std::vector<int> layers{};  ///< None, one, or the two of a pair.
};

std::vector<SectionRun> in_real_order(const Outline& outline, const SampleTimes& sample, StagePass pass);

/// The same for the pass `pair`, which stands for a forward pass, a backward pass, and maybe the weights' gradients.
std::vector<SectionRun> in_real_order(const Outline& outline, const SampleTimes& sample, size_t pair,
                                      std::span<const StagePass> halves);

}  // namespace fusesim::engine
