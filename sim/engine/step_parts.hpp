#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "fusesim/models/schedule/schedule.hpp"

// The parts of a model's step that both a schedule and a profile can be sorted into.

namespace fusesim {

enum class StepPart : uint8_t {
  attention,
  gemm,
  experts,  ///< The experts' grouped GEMMs.
  routing,  ///< Choosing experts, and sorting and summing their rows.
  norm,
  other,
  all_reduce,
  all_gather,
  reduce_scatter,
  all_to_all,
  moe_dispatch,
  moe_combine,
  send_recv,
  other_communication,  ///< The transfers of fused ops, barriers and broadcasts.
  copies,
  waiting,
  idle
};

/// The names of the collectives are those of their ops.
inline constexpr std::array step_part_names{
    "attention",  "gemm",           "experts",    "routing",      "norm",        "other",     "all-reduce",
    "all-gather", "reduce-scatter", "all-to-all", "moe-dispatch", "moe-combine", "send-recv", "other-communication",
    "copies",     "waiting",        "idle"};

inline constexpr auto all_step_parts = [] {
  std::array<StepPart, step_part_names.size()> parts{};
  for (size_t index = 0; index < parts.size(); ++index) parts.at(index) = static_cast<StepPart>(index);
  return parts;
}();

inline const char* name_of(StepPart part) { return step_part_names.at(static_cast<size_t>(part)); }
std::optional<StepPart> step_part_named(std::string_view name);

constexpr bool is_computation(StepPart part) { return part <= StepPart::other; }
constexpr bool is_communication(StepPart part) {
  return part > StepPart::other && part <= StepPart::other_communication;
}

template <typename Value>
struct ByPart {
  std::array<Value, all_step_parts.size()> values{};

  Value& operator[](StepPart part) { return values.at(static_cast<size_t>(part)); }
  const Value& operator[](StepPart part) const { return values.at(static_cast<size_t>(part)); }
};

/// The part of each of the program's tasks. The host's own tasks are `idle`.
std::vector<StepPart> parts_of_tasks(const Program& program);

}  // namespace fusesim
