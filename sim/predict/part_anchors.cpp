#include "fusesim/sim/predict/part_anchors.hpp"

#include <algorithm>

#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

std::optional<std::pair<std::string, StepPart>> phase_and_part_of(const KernelAnchor& anchor) {
  const std::vector<std::string> words = split(anchor.schedule, " ");
  const std::optional<StepPart> part = words.size() == 2 ? step_part_named(words[1]) : std::nullopt;
  if (!part || !(is_computation(*part) || is_communication(*part))) return std::nullopt;
  return std::pair(words[0], *part);
}

}  // namespace

std::string anchor_phase_of(const Query& query) {
  const Traits traits = query.op->traits(query);
  if (traits.is_training) return "train";
  return traits.variant.value_or("").starts_with("decode") ? "decode" : "prefill";
}

KernelAnchor part_anchor(const Query& query, StepPart part) {
  return {.op = query.op->name, .schedule = anchor_phase_of(query) + " " + name_of(part)};
}

bool is_of_a_part(const KernelAnchor& anchor) { return phase_and_part_of(anchor).has_value(); }

std::vector<std::string> anchored_phases(const System& system) {
  std::vector<std::string> phases;
  for (const KernelAnchor& anchor : system.kernel_anchors) {
    const auto subject = phase_and_part_of(anchor);
    if (subject && std::ranges::count(phases, subject->first) == 0) phases.push_back(subject->first);
  }
  return phases;
}

std::optional<ByPart<double>> part_factors_of(const Query& query) {
  if (!query.op->job || query.system->kernel_anchors.empty()) return std::nullopt;
  const std::string phase = anchor_phase_of(query);
  std::map<StepPart, double> given;
  for (const KernelAnchor& anchor : query.system->kernel_anchors) {
    const auto subject = phase_and_part_of(anchor);
    if (subject && subject->first == phase && anchor.op == query.op->name) given[subject->second] = anchor.factor;
  }
  if (given.empty()) return std::nullopt;
  const double of_communication = given.try_emplace(StepPart::other_communication, 1).first->second;
  ByPart<double> factors;
  for (const StepPart part : all_step_parts)
    factors[part] = given.try_emplace(part, is_communication(part) ? of_communication : 1).first->second;
  return factors;
}

}  // namespace fusesim
