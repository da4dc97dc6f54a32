#pragma once

#include <optional>
#include <vector>

#include "fusesim/models/schedule/pipeline.hpp"

// What a pipeline rank holds as it walks through its actions. All sizes are bytes on one device.

namespace fusesim {

/// The activations of one micro-batch in one stage.
struct StageMemory {
  struct Part {
    double saved = 0;      ///< What it keeps for its backward pass.
    double transient = 0;  ///< The peak of its other activations.
  };

  std::vector<Part> parts;  ///< In the order of the forward pass.
  double saved = 0;
  double peak = 0;  ///< The most while the stage runs, with what it has saved.

  void add(Part part);
};

struct StepMemory {
  struct Rank {
    double lasting = 0;  ///< Weights, gradients, the optimiser's state and the KV cache.
    double staging = 0;  ///< The largest buffers of messages and of gathered weights, which all layers reuse.
  };

  std::vector<StageMemory> stages;
  std::vector<Rank> ranks;
};

/// The activations of the micro-batches that are in flight on one pipeline rank.
class InFlight {
 public:
  /// The activations while one action runs.
  struct Levels {
    const StageMemory* stage = nullptr;
    double others = 0;  ///< Those of the other micro-batches and stages.
    /// The action saves or frees part by part. Otherwise all that it has saved stays.
    bool is_gradual = true;

    double peak() const { return others + stage->peak; }
    /// The level while each of the stage's parts runs.
    std::vector<double> by_part() const;
  };

  InFlight(const Pipeline& pipeline, const std::vector<StageMemory>& stages) : pipeline_(pipeline), stages_(stages) {}

  /// Takes the rank's next action. The forward half of a pair has no levels, since those of its other half cover both.
  std::optional<Levels> run(const Action& action);
  /// The activations between two actions.
  double held() const { return held_; }
  /// What so many micro-batches that are not walked add to the peak. Only GPipe takes more once it is full.
  double added_by(int rank, int64_t micro_batches) const;

 private:
  const Pipeline& pipeline_;
  const std::vector<StageMemory>& stages_;
  double held_ = 0;
  double paired_ = 0;       ///< What the forward half of a pair saves.
  bool has_freed_ = false;  ///< A backward pass and its weights' gradients that run as one free together.
};

}  // namespace fusesim
