#pragma once

#include "fusesim/models/llm/engines.hpp"
#include "fusesim/models/llm/trace.hpp"

namespace fusesim {

enum class StepPhase : uint8_t { prefill, decode, mixed, train };

inline constexpr std::array step_phase_names{"prefill", "decode", "mixed", "train"};

/// Layers that take the same time.
struct LayerKind {
  /// One logged step of the routing that is timed, and the share of all steps that it stands for.
  struct Step {
    std::string name;
    std::shared_ptr<const Routing> routing;
    double share = 1;
  };

  int layer = 0;  ///< The first of them.
  std::vector<Step> steps;
  graphs::ExpertLayer experts{};  ///< It has no routing in a dense layer.
};

/// One step of a model.
struct ModelStep : Parallelism {
  Architecture model;  ///< The model, with its formats as the device runs them.
  StepPhase phase = StepPhase::prefill;
  std::vector<Requests> requests;  ///< The requests of the largest micro-batch on one replica.
  int64_t batch = 1;               ///< The sequences of one replica.
  int micro_batches = 1;
  Pipeline pipeline;
  graphs::Training training;
  graphs::Serving serving;
  int draft_tokens = 0;
  double accepted = 1;  ///< The mean of the tokens that a decoding sequence emits.
  KernelStyle kernels;
  const Engine* engine = nullptr;
  DType kv_dtype = DType::bf16;
  bool widens_weights = false;  ///< Some weights are narrower than the dtype of their GEMM.
  Placement placement;          ///< That of the ranks of all stages.
  std::vector<LayerKind> kinds;
  std::vector<int> kind_of_layer;

  bool trains() const { return phase == StepPhase::train; }
  bool decodes() const { return phase == StepPhase::decode || phase == StepPhase::mixed; }
  /// Whether each micro-batch has two sequences, or a prompt that can be cut.
  bool can_be_halved() const {
    return batch / micro_batches > 1 || requests.size() > 1 || (!decodes() && requests.front().queries > 1);
  }
  /// The micro-batches that have one sequence fewer than the largest.
  int smaller_micro_batches() const { return static_cast<int>(requests.front().batch * micro_batches - batch); }
  /// If training's stages do not divide the layers, the embedding and the head each count as one.
  Range layers_of(int stage) const;
  /// The first kind of layer that has experts; null if none has.
  const LayerKind* first_with_experts() const;
};

/// The flags that follow from the layout, such as --ranks, and from the engine.
Flags implied_step_flags(const Flags& flags);
ModelStep read_step(const Flags& flags, Query& query);

/// How many sequences of so many tokens a micro-batch may have.
int64_t most_sequences_of(int64_t tokens);

}  // namespace fusesim
