#pragma once

#include "fusesim/models/llm/architecture.hpp"
#include "fusesim/models/ops/moe/expert_kernel.hpp"

namespace fusesim {

enum class StepPhase : uint8_t { prefill, decode, mixed, train };

inline constexpr std::array step_phase_names{"prefill", "decode", "mixed", "train"};

/// Sequences that each bring `queries` new tokens, and then have `keys`.
struct Requests {
  int64_t batch = 0;
  int64_t queries = 0;
  int64_t keys = 0;

  int64_t tokens() const { return batch * queries; }
};

/// Layers that take the same time.
struct LayerKind {
  std::string name;
  Architecture::Layer layer;
  double count = 0;  ///< The number of such layers on the fullest stage.
  std::shared_ptr<const Routing> routing;
  ExpertOptions experts;
};

/// One step of a model on one pipeline stage. Ranks of a tensor-parallel group are neighbours.
struct ModelStep {
  Architecture model;  ///< The model, with its formats as the device runs them.
  StepPhase phase = StepPhase::prefill;
  std::vector<Requests> requests;  ///< The requests of the largest micro-batch on one replica.
  int64_t batch = 1;               ///< The sequences of one replica.
  int micro_batches = 1;
  int tp = 1;
  int dp = 1;
  int ep = 1;
  int shared_ranks = 0;  ///< The expert-parallel ranks that hold only the shared expert.
  int pp = 1;
  bool is_sequence_parallel = false;
  bool recomputes = false;
  bool is_fully_sharded = false;
  DType kv_dtype = DType::bf16;
  bool widens_weights = false;  ///< Some weights are narrower than the dtype of their GEMM.
  bool stages_share_a_node = true;
  std::vector<LayerKind> kinds;
  /// If the micro-batches do not divide the batch, this is the step for those with one sequence fewer.
  std::shared_ptr<const ModelStep> smaller;

  bool trains() const { return phase == StepPhase::train; }
  int largest_micro_batches() const { return smaller ? static_cast<int>(batch % micro_batches) : micro_batches; }
  int devices() const { return tp * dp * pp; }
  /// The tokens of a micro-batch. Under sequence parallelism they are padded, so that the ranks divide them.
  int64_t tokens() const;
  int64_t heads() const { return model.heads / tp; }
  int64_t key_heads() const { return std::max<int64_t>(model.key_heads / tp, 1); }
  int64_t share_of(int64_t width) const { return divide_up(width, tp); }
  /// The ranks that hold one copy of all experts, and those among them that share one expert's width.
  int expert_ranks() const { return std::max(ep, tp); }
  int expert_slices() const { return expert_ranks() / ep; }
  /// The elements that a token adds to one rank's KV cache in one layer.
  int64_t cached_width() const;
  AttentionShape attention(const Requests& some, Architecture::Layer layer) const;
};

/// The step that a query of the op `model` asks for.
inline const ModelStep& step_in(const Query& query) { return *query.options.get<std::shared_ptr<const ModelStep>>(); }
inline void set_step(Query& query, std::shared_ptr<const ModelStep> step) {
  query.options.get<std::shared_ptr<const ModelStep>>() = std::move(step);
}

/// The flags that follow from the layout: --ranks and --tp.
Flags implied_step_flags(const Flags& flags);
ModelStep read_step(const Flags& flags, Query& query);

/// The op `moe` for a layer of that kind, on the ranks that hold one copy of its experts.
Query experts_query(const Query& whole, const ModelStep& step, const LayerKind& kind);

/// The places where the step may overlap.
std::vector<Choice> choices_of(const ModelStep& step);

}  // namespace fusesim
