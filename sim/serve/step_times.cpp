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

StepTimes::Simulated StepTimes::simulated(const StepRequest& request) {
  const Query step = query_.op->step_of(query_, workers_, request);
  const Simulation simulation = simulate(step, *step.schedule, worker_, {.repetition = Repetition::quick});
  Simulated result{.time = simulation.time(), .bound = simulation.bound()};
  if (workers_.dp == 1) return result;
  for (const auto& [label, time] : simulation.path_causes().by_label)
    result.of_experts += label.find("experts") != std::string::npos ? time : Seconds{};
  return result;
}

std::pair<StepTimes::Simulated, std::string> StepTimes::best(StepRequest request, bool overlaps) {
  if (!known_.contains(request)) known_[request] = simulated(request);
  std::pair<Simulated, std::string> fastest{known_.at(request).value(), ""};
  const bool is_named = query_.options.get<Deployment>().names_its_fusions;
  for (const std::string& fusions : overlaps ? workers_.overlaps : std::vector<std::string>{}) {
    request.fusions = fusions;
    const auto [entry, is_new] = known_.try_emplace(request);
    try {
      if (is_new) entry->second = simulated(request);
    } catch (const Error&) {
      // One sequence has no halves, and these workers may lack the place.
      continue;
    }
    if (const auto& own = entry->second; own && (is_named || own->time < fastest.first.time)) fastest = {*own, fusions};
  }
  return fastest;
}

StepTime StepTimes::decode(double batch, bool overlaps) {
  batch = std::max(batch, 1.0);
  const auto [below, above] = sizes_around(batch);
  const auto [low, low_fusions] = best({below}, overlaps);
  if (above == below) return {low.time, low_fusions, low.bound};
  const auto [high, high_fusions] = best({above}, overlaps);
  const double upward = (batch - real(below)) / real(above - below);
  return {low.time + upward * (high.time - low.time), upward < 0.5 ? low_fusions : high_fusions, low.bound};
}

StepTime StepTimes::prefill(double batch, int64_t tokens, double share_of_ranks, bool overlaps) {
  const int64_t decoding = batch > 0 ? sizes_around(std::max(batch, 1.0)).first : 0;
  const auto [full, fusions] = best({decoding, tokens}, overlaps);
  // The few sequences past the simulated size add what they add to decoding.
  const Seconds rest = batch > 0 ? decode(batch, overlaps).time - decode(real(decoding), overlaps).time : Seconds{};
  if (share_of_ranks >= 1 || full.of_experts == Seconds{}) return {full.time + rest, fusions};
  // All ranks wait for the attention of those with a prompt, but their experts get only those prompts' tokens.
  const Simulated one = best({decoding, divide_up(tokens, workers_.dp)}, overlaps).first;
  const double upward = std::max(share_of_ranks * workers_.dp - 1, 0.0) / (workers_.dp - 1);
  return {full.time + rest - (1 - upward) * (full.of_experts - one.of_experts), fusions};
}

const ReplicaMemory& StepTimes::memory() {
  if (memory_) return *memory_;
  const Deployment& deployment = query_.options.get<Deployment>();
  const auto job_of = [&](const StepRequest& request) {
    const Query step = query_.op->step_of(query_, workers_, request);
    return step.op->job(step);
  };
  const Job largest = job_of({0, deployment.token_budget});
  const double request = part_of(job_of({1}), "kv_cache");
  return memory_.emplace(
      ReplicaMemory{largest.memory - part_of(largest, "kv_cache"), request,
                    request * real(deployment.input) / real(deployment.input + deployment.output / 2)});
}

}  // namespace fusesim
