#pragma once

#include "fusesim/sim/serve/step_times.hpp"

// A closed loop of requests in steady state, by Little's law and a few mean values. docs/serving.md has the formulas.

namespace fusesim {

/// What keeps requests waiting, if anything does.
enum class Limit : uint8_t { none, cache, prefill, token_budget };

struct SteadyLoad {
  Seconds per_token{};    ///< After the first, with the stalls for others' prefill.
  Seconds first_token{};  ///< From sending.
  Seconds opening{};      ///< The part of that which comes from all clients' beginning at once.
  double requests_a_second = 0;
  double batch = 0;     ///< The sequences that an attention rank decodes.
  double capacity = 0;  ///< Those that its cache can hold.
  double waiting = 0;   ///< The requests of all replicas that wait for `limit`.
  Limit limit = Limit::none;
  StepTime decode_step;
  StepTime prefill_step;
  Seconds transfer{};  ///< Of a request's cache, from a prefill worker.

  /// The overlaps that its steps take, in words; empty if there are none.
  std::string overlaps_text() const;
  double tokens_a_second_a_device(const Deployment& deployment) const {
    return requests_a_second * real(deployment.output) / deployment.devices();
  }
};

/// `prefill` is null unless the deployment has such workers. Fails if a device cannot hold one request.
SteadyLoad steady_load(const System& system, const Deployment& deployment, StepTimes& decoding, StepTimes* prefill,
                       bool overlaps);

/// The requests whose caches an attention rank can hold. Fails if that is none.
double cache_capacity(const System& system, const Deployment& deployment, const ReplicaMemory& memory,
                      bool only_prefills);

/// The requests a second that one replica of the prefill workers can take.
double prefill_rate(const Deployment& deployment, StepTimes& prefill, bool overlaps);

}  // namespace fusesim
