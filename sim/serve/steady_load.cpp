#include "fusesim/sim/serve/steady_load.hpp"

#include <cmath>

#include "fusesim/base/error.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim {
namespace {

/// The steps in which a request decodes. Prefill gives its first token.
double steps_of(const Deployment& deployment) { return real(deployment.output - 1) / deployment.accepted; }

/// Prompts that are prefilled together, in as many steps as the token budget asks.
struct Round {
  StepTime step;
  double steps = 1;

  Seconds time() const { return steps * step.time; }
};

/// The prompts go to different attention ranks while there are any. A rank's share is simulated in whole prompts.
Round round_of(const Deployment& deployment, int dp, StepTimes& steps, double prompts, double batch, bool overlaps) {
  const double room = real(deployment.token_budget) - batch * (deployment.draft_tokens + 1);
  const auto budget = static_cast<int64_t>(std::max(room, real(deployment.token_budget) / 16));
  const auto with = [&](double on_a_rank) {
    const auto tokens = static_cast<int64_t>(on_a_rank) * deployment.input;
    const int64_t chunks = divide_up(tokens, budget);
    return Round{steps.prefill(batch, divide_up(tokens, chunks), prompts / dp, overlaps), real(chunks)};
  };
  const double on_a_rank = std::max(prompts / dp, 1.0);
  const double below = std::exp2(std::floor(std::log2(on_a_rank)));
  Round round = with(below);
  if (on_a_rank == below) return round;
  const Round more = with(2 * below);
  const double upward = on_a_rank / below - 1;
  const Seconds time = round.time() + upward * (more.time() - round.time());
  round.steps = std::lerp(round.steps, more.steps, upward);
  round.step.time = time / round.steps;
  return round;
}

/// The prompts of a replica's step that fill the token budget.
double fullest_round(const Deployment& deployment, int dp) {
  return dp * std::exp2(std::floor(std::log2(std::max(real(deployment.token_budget) / real(deployment.input), 1.0))));
}

/// What a benchmark's opening adds to the mean wait: in its first round, a prompt waits for half of all others.
Seconds opening_of(const Deployment& deployment, const Workers& workers, StepTimes& steps, double prompts,
                   bool overlaps) {
  if (deployment.rounds == 0) return {};
  const double together = std::clamp(prompts, 1.0, fullest_round(deployment, workers.dp));
  const Seconds round = round_of(deployment, workers.dp, steps, together, 0, overlaps).time();
  const Seconds alone = round_of(deployment, workers.dp, steps, 1, 0, overlaps).time();
  return std::max(round * (prompts / together + 1) / 2 - alone, Seconds{}) / deployment.rounds;
}

/// Gives the requests that are neither served nor on their way the wait that Little's law asks.
void queue_the_rest(const Deployment& deployment, Limit limit, SteadyLoad& load) {
  const Seconds decoding = real(deployment.output - 1) * load.per_token;
  const double waiting = real(deployment.concurrency) - load.requests_a_second * (load.first_token + decoding).count();
  if (limit == Limit::none || waiting < 0.5) return;
  load.limit = limit;
  load.waiting = waiting;
  load.first_token += Seconds(waiting / load.requests_a_second);
}

class Aggregated {
 public:
  Aggregated(const System& system, const Deployment& deployment, StepTimes& steps, bool overlaps)
      : deployment_(deployment), steps_(steps), overlaps_(overlaps), request_(engine_figures(system).request) {
    load_.capacity = cache_capacity(system, deployment, steps.memory(), /*only_prefills=*/false);
  }

  SteadyLoad solve() {
    const int dp = deployment_.decoding.dp;
    const double busy_replicas = std::min<double>(deployment_.decoding.replicas, real(deployment_.concurrency));
    const double offered = real(deployment_.concurrency) / busy_replicas;
    const double life = steps_of(deployment_) + 1;
    // A request in flight takes so many tokens of each step's budget.
    const double tokens =
        deployment_.draft_tokens + 1 + (deployment_.prefills_in_own_steps ? 0 : real(deployment_.input) / life);
    const double by_budget = dp * std::max(real(deployment_.token_budget) / tokens, 1.0);
    const double running = std::min({offered, dp * load_.capacity, by_budget});
    load_.batch = running / dp;
    serve(running, running / life);
    const Seconds decoding = real(deployment_.output - 1) * load_.per_token;
    const double a_slot = 1 / (load_.first_token + decoding).count();
    // With a queue, a slot is filled at once, and does not idle while its next request is on the way.
    load_.requests_a_second =
        busy_replicas * std::clamp(running / life / mean_step_.count(), running * a_slot, offered * a_slot);
    queue_the_rest(deployment_,
                   running == offered     ? Limit::none
                   : running == by_budget ? Limit::token_budget
                                          : Limit::cache,
                   load_);
    load_.opening = opening_of(deployment_, deployment_.decoding, steps_, running, overlaps_);
    return load_;
  }

 private:
  /// `arrivals` counts the prompts of a replica for each step that decodes.
  void serve(double running, double arrivals) {
    const int dp = deployment_.decoding.dp;
    const bool is_apart = deployment_.prefills_in_own_steps;
    // Prompts that arrive during one step, or while the first waits for the other ranks' prompts, go together.
    const double gathered = std::min<double>(1 + arrivals * deployment_.prefill_wait, dp);
    const double prompts = std::min(std::max(gathered, arrivals / -std::expm1(-arrivals)), running);
    const double others = running - prompts;
    load_.decode_step = steps_.decode(load_.batch, overlaps_);
    const Round round =
        round_of(deployment_, dp, steps_, prompts, is_apart || running <= 1 ? 0 : load_.batch, overlaps_);
    load_.prefill_step = round.step;

    // A request is not stalled by its own round.
    const double rounds = arrivals / prompts * others / running;
    const Seconds decode = load_.decode_step.time;
    const Seconds stall = is_apart ? round.time() : std::max(round.time() - round.steps * decode, Seconds{});
    const Seconds step = decode + rounds * stall;
    load_.per_token = step / deployment_.accepted;
    mean_step_ = decode + arrivals / prompts * stall;

    // A prompt waits for the rest of the step or round that runs, and for the step that was scheduled meanwhile.
    const double prefilling = std::min(rounds * round.time() / step, 1.0);
    const Seconds ahead = others > 0 ? prefilling * round.time() / 2 + (1 - prefilling) * decode / 2 + step : Seconds{};
    load_.first_token = request_ + ahead + step * (gathered - 1) / arrivals / 2 * others / running + round.time();
  }

  const Deployment& deployment_;
  StepTimes& steps_;
  bool overlaps_;
  Seconds mean_step_{};  ///< A step that decodes, with its share of all prefill.
  Seconds request_;
  SteadyLoad load_;
};

class Disaggregated {
 public:
  Disaggregated(const System& system, const Deployment& deployment, StepTimes& decoding, StepTimes& prefill,
                bool overlaps)
      : deployment_(deployment),
        workers_(deployment.prefill.value()),
        decoding_(decoding),
        prefill_(prefill),
        overlaps_(overlaps),
        request_(engine_figures(system).request) {
    cache_capacity(system, deployment, prefill.memory(), /*only_prefills=*/true);
    load_.capacity = cache_capacity(system, deployment, decoding.memory(), /*only_prefills=*/false);
    // Each rank sends or receives its own part of the cache, once the prompt is done.
    const Tier& wire =
        deployment.devices() <= system.link.ranks ? static_cast<const Tier&>(system.link) : system.network;
    load_.transfer = wire.latency + Seconds(std::max(prefill.memory().prompt, decoding.memory().prompt) / wire.rate());
  }

  SteadyLoad solve() {
    constexpr int most_trials = 200;
    const double offered = real(deployment_.concurrency);
    const int ranks = deployment_.decoding.attention_ranks();
    const double most_rate = workers_.replicas * std::min(prefill_rate(deployment_, prefill_, overlaps_),
                                                          workers_.dp / load_.transfer.count());
    Limit limit = Limit::none;
    load_.batch = std::min(offered / ranks, load_.capacity);
    for (int trial = 0; trial < most_trials; ++trial) {
      load_.decode_step = decoding_.decode(load_.batch, overlaps_);
      load_.requests_a_second = load_.batch * ranks / (steps_of(deployment_) * load_.decode_step.time).count();
      load_.first_token = first_token_at(std::min(load_.requests_a_second, most_rate));
      const double by_load = offered / (load_.batch * ranks + load_.requests_a_second * load_.first_token.count());
      const double by_prefill = most_rate / load_.requests_a_second;
      const double factor = std::min({by_load, by_prefill, load_.capacity / load_.batch});
      limit = factor == by_load ? Limit::none : factor == by_prefill ? Limit::prefill : Limit::cache;
      if (std::abs(factor - 1) < 1e-7) break;
      load_.batch *= std::sqrt(factor);
    }
    load_.per_token = load_.decode_step.time / deployment_.accepted;
    queue_the_rest(deployment_, limit, load_);
    load_.opening =
        opening_of(deployment_, workers_, prefill_, (offered - load_.waiting) / workers_.replicas, overlaps_);
    return load_;
  }

 private:
  /// A prefill worker takes all prompts that came during its last round.
  Seconds first_token_at(double rate) {
    constexpr int trials = 12;
    Round round;
    double prompts = 1;
    double arrivals = 0;
    for (int trial = 0; trial < trials; ++trial) {
      round = round_of(deployment_, workers_.dp, prefill_, prompts, 0, overlaps_);
      arrivals = rate / workers_.replicas * round.time().count();
      prompts = std::clamp(arrivals, 1.0, fullest_round(deployment_, workers_.dp));
    }
    load_.prefill_step = round.step;
    const double others = 1 - 1 / real(deployment_.concurrency);
    const Seconds wait = others * std::min(arrivals, 1.0) * round.time() / 2;
    return request_ + wait + round.time() + load_.transfer + load_.decode_step.time;
  }

  const Deployment& deployment_;
  const Workers& workers_;
  StepTimes& decoding_;
  StepTimes& prefill_;
  bool overlaps_;
  Seconds request_;
  SteadyLoad load_;
};

}  // namespace

std::string SteadyLoad::overlaps_text() const {
  const std::string& decoding = decode_step.fusions;
  const std::string& prefill = prefill_step.fusions;
  if (decoding == prefill) return decoding;
  return (decoding.empty() ? "" : decoding + " in decoding") + (decoding.empty() || prefill.empty() ? "" : " and ") +
         (prefill.empty() ? "" : prefill + " in prefill");
}

double cache_capacity(const System& system, const Deployment& deployment, const ReplicaMemory& memory,
                      bool only_prefills) {
  const double room = deployment.memory_share * system.device.memory_size;
  const double bytes = only_prefills ? memory.prompt : memory.request;
  if (memory.fixed + bytes > room) {
    fail(
        "it does not fit: a device{} has room for {}, and needs {} for weights and activations, and {} for one "
        "request's cache; take more ranks, or narrower dtypes",
        only_prefills ? " of the prefill workers" : "", format_bytes(room), format_bytes(memory.fixed),
        format_bytes(bytes));
  }
  return std::floor((room - memory.fixed) / bytes);
}

double prefill_rate(const Deployment& deployment, StepTimes& prefill, bool overlaps) {
  const int dp = deployment.prefill.value().dp;
  const double prompts = fullest_round(deployment, dp);
  return prompts / round_of(deployment, dp, prefill, prompts, 0, overlaps).time().count();
}

SteadyLoad steady_load(const System& system, const Deployment& deployment, StepTimes& decoding, StepTimes* prefill,
                       bool overlaps) {
  SteadyLoad load = prefill != nullptr ? Disaggregated(system, deployment, decoding, *prefill, overlaps).solve()
                                       : Aggregated(system, deployment, decoding, overlaps).solve();
  if (deployment.rounds > 0)
    load.opening += engine_figures(system).admission * real(deployment.concurrency - 1) / 2 / deployment.rounds;
  load.first_token += load.opening;
  return load;
}

}  // namespace fusesim
