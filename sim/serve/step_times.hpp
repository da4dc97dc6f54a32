#pragma once

#include <map>

#include "fusesim/models/hardware/bound.hpp"
#include "fusesim/models/ops/deployment.hpp"
#include "fusesim/models/ops/query.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim {

/// A step's time, and the overlap that it takes, if any.
struct StepTime {
  Seconds time{};
  std::string fusions{};
  Bound bound = Bound::compute;
};

/// The bytes on one device of a replica.
struct ReplicaMemory {
  double fixed = 0;    ///< The weights, and the activations of the largest step.
  double request = 0;  ///< The cache of a request with the mean context.
  double prompt = 0;
};

/// The steps of one kind of workers. Each is simulated once, when it is first needed.
class StepTimes {
 public:
  StepTimes(Query deployment, Workers workers, engine::Worker& worker)
      : query_(std::move(deployment)), workers_(std::move(workers)), worker_(worker) {}

  /// A step in which each attention rank decodes `batch` sequences. Between the sizes that are simulated, it is linear.
  StepTime decode(double batch, bool overlaps);

  /// A step in which that share of the attention ranks also prefills so many tokens each. `batch` may be 0.
  StepTime prefill(double batch, int64_t tokens, double share_of_ranks, bool overlaps);

  const ReplicaMemory& memory();

 private:
  struct Simulated {
    StepTime step;
    Seconds of_experts{};  ///< The part of its time that all ranks' tokens share.
  };

  /// None for an overlap that the step cannot have.
  std::optional<Simulated> simulated(const StepRequest& request);
  std::optional<StepTime> with_prompts_on(double share_of_ranks, StepRequest request);
  /// The step with the overlap that gains most, or with the one that the user has named.
  StepTime best(StepRequest request, bool overlaps, double share_of_ranks = 1);

  Query query_;
  Workers workers_;
  engine::Worker& worker_;
  std::map<StepRequest, std::optional<Simulated>> known_;
  std::optional<ReplicaMemory> memory_;
};

}  // namespace fusesim
