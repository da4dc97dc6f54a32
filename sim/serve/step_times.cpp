#include "fusesim/sim/serve/step_times.hpp"

#include <bit>
#include <cmath>

#include "fusesim/base/error.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {
namespace {

/// The simulated sizes around `size`: powers of two, and from 16 on also the sizes halfway between them.
std::pair<int64_t, int64_t> sizes_around(double size) {
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size)));
  const int64_t step = power < 16 ? power : power / 2;
  const int64_t below = static_cast<int64_t>(size) / step * step;
  return {below, real(below) == size ? below : below + step};
}

double part_of(const Job& job, std::string_view name) {
  return std::ranges::find(job.memory_parts, name, [](const auto& part) { return part.first; })->second;
}

}  // namespace

std::optional<StepTimes::Simulated> StepTimes::simulated(const StepRequest& request) {
  if (known_.contains(request)) return known_.at(request);
  std::optional<Query> step;
  try {
    step = query_.op->step_of(query_, workers_, request);
  } catch (const Error&) {
    // One sequence has no halves, and these workers may lack the overlap's place.
    if (request.fusions.empty()) throw;
    return known_[request];
  }
  const Simulation simulation = simulate(*step, *step->schedule, worker_, {.repetition = Repetition::quick});
  Simulated result{{simulation.time(), request.fusions, simulation.bound()}};
  if (workers_.dp > 1 && request.prompt_tokens > 0) {
    for (const auto& [label, time] : simulation.path_causes().by_label)
      result.of_experts += label.find("experts") != std::string::npos ? time : Seconds{};
  }
  return known_[request] = result;
}

std::optional<StepTime> StepTimes::with_prompts_on(double share_of_ranks, StepRequest request) {
  const std::optional<Simulated> full = simulated(request);
  if (!full) return std::nullopt;
  if (share_of_ranks >= 1 || full->of_experts == Seconds{}) return full->step;
  // All ranks wait for the attention of those with a prompt, but their experts get only those prompts' tokens.
  request.prompt_tokens = divide_up(request.prompt_tokens, workers_.dp);
  const Simulated one = simulated(request).value_or(*full);
  const double upward = std::max(share_of_ranks * workers_.dp - 1, 0.0) / (workers_.dp - 1);
  StepTime step = full->step;
  // The smaller step may be bound by the host, and no larger one is faster.
  step.time =
      std::max(step.time - (1 - upward) * (full->of_experts - one.of_experts), std::min(one.step.time, step.time));
  return step;
}

StepTime StepTimes::best(StepRequest request, bool overlaps, double share_of_ranks) {
  StepTime fastest = with_prompts_on(share_of_ranks, request).value_or(StepTime{});
  const bool is_named = query_.options.get<Deployment>().names_its_fusions;
  for (const std::string& fusions : overlaps ? workers_.overlaps : std::vector<std::string>{}) {
    request.fusions = fusions;
    if (const auto own = with_prompts_on(share_of_ranks, request); own && (is_named || own->time < fastest.time))
      fastest = *own;
  }
  return fastest;
}

StepTime StepTimes::decode(double batch, bool overlaps) {
  batch = std::max(batch, 1.0);
  const auto [below, above] = sizes_around(batch);
  StepTime low = best({below}, overlaps);
  if (above == below) return low;
  const StepTime high = best({above}, overlaps);
  const double upward = (batch - real(below)) / real(above - below);
  return {low.time + upward * (high.time - low.time), upward < 0.5 ? low.fusions : high.fusions, low.bound};
}

StepTime StepTimes::prefill(double batch, int64_t tokens, double share_of_ranks, bool overlaps) {
  const int64_t decoding = batch > 0 ? sizes_around(std::max(batch, 1.0)).first : 0;
  StepTime step = best({decoding, tokens}, overlaps, share_of_ranks);
  // The few sequences past the simulated size add what they add to plain decoding.
  if (batch > 0) step.time += decode(batch, false).time - decode(real(decoding), false).time;
  return step;
}

const ReplicaMemory& StepTimes::memory() {
  if (memory_) return *memory_;
  const Deployment& deployment = query_.options.get<Deployment>();
  const auto job_of = [&](const StepRequest& request) {
    const Query step = query_.op->step_of(query_, workers_, request);
    return step.op->job(step);
  };
  const Job largest = job_of({0, deployment.token_budget});
  return memory_.emplace(
      ReplicaMemory{largest.memory - part_of(largest, "kv_cache"), part_of(job_of({1}), "kv_cache"),
                    part_of(job_of({.decoding = 1, .context = std::max<int64_t>(deployment.input, 2)}), "kv_cache")});
}

}  // namespace fusesim
