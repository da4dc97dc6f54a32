#pragma once

#include <optional>

#include "fusesim/models/hardware/engine_host.hpp"
#include "fusesim/models/ops/op.hpp"

// What the op `serve` asks for. It has no schedule of its own: sim/serve/ builds its answer from a model's steps.

namespace fusesim {

/// Equal copies of a model, which share the requests evenly.
struct Workers {
  int tp = 1;
  int dp = 1;
  int ep = 1;
  int replicas = 1;
  std::vector<std::string> overlaps{};  ///< The values of --fusions that a step may take.

  int devices() const { return tp * dp * replicas; }
  /// The groups of ranks that have requests and a cache of their own.
  int attention_ranks() const { return dp * replicas; }
};

struct Deployment {
  std::string model;
  int64_t parameters = 0;
  ServingEngine engine = ServingEngine::vllm;
  Workers decoding;  ///< They also prefill, unless others do.
  std::optional<Workers> prefill;
  int64_t input = 1;
  int64_t output = 1;
  int64_t concurrency = 1;
  int draft_tokens = 0;
  double accepted = 1;
  int64_t token_budget = 1;            ///< Of one step on one attention rank.
  bool prefills_in_own_steps = false;  ///< Otherwise prompts join the steps that decode.
  int prefill_wait = 0;                ///< The steps that a prompt may wait for the other ranks to get one.
  double memory_share = 1;             ///< The share of a device's memory that the engine takes.
  int rounds = 0;                      ///< If not 0, all clients begin at once, and each sends so many requests.
  bool names_its_fusions = false;
  Flags step_flags;  ///< Those that all of its steps have.

  int devices() const { return decoding.devices() + (prefill ? prefill->devices() : 0); }
};

/// One step of one replica. The counts are those of each attention rank.
struct StepRequest {
  int64_t decoding = 0;
  int64_t prompt_tokens = 0;
  std::string fusions{};             ///< If empty, the step is as the engine ships it.
  std::optional<int64_t> context{};  ///< Of the sequences that decode, if it is not the mean.

  auto operator<=>(const StepRequest&) const = default;
};

}  // namespace fusesim
