#include "fusesim/sim/engine/step_parts.hpp"

#include <algorithm>

namespace fusesim {
namespace {

/// A label is the names of the ops around a task, and then the task's own name.
std::pair<std::string_view, std::string_view> op_and_name_in(std::string_view label) {
  const size_t colon = label.rfind(": ");
  if (colon == std::string_view::npos) return {"", label};
  return {label.substr(0, colon), label.substr(colon + 2)};
}

/// Nothing if the task only communicates or waits.
std::optional<StepPart> local_part_of(const Task& task) {
  using enum StepPart;
  if (const auto* product = std::get_if<Gemm>(&task.work)) return product->grouped ? experts : gemm;
  if (const auto* opaque = std::get_if<Opaque>(&task.work)) {
    if (opaque->role == Opaque::Role::communication || opaque->role == Opaque::Role::barrier) return std::nullopt;
    return opaque->role == Opaque::Role::compute ? other : idle;
  }
  if (!std::visit([](const auto& work) { return AnyKernel<std::decay_t<decltype(work)>>; }, task.work))
    return std::nullopt;
  // Only sparse and linear attention have a cost of their own.
  const auto* function = std::get_if<HostFunction>(&task.work);
  if (std::holds_alternative<Attention>(task.work) || (function != nullptr && function->cost)) return attention;
  const std::string_view name = op_and_name_in(task.label).second;
  if (std::holds_alternative<Gather>(task.work) || name.starts_with("top-k")) return routing;
  const bool is_norm = std::holds_alternative<ResidualNorm>(task.work) || task.timed_as == Pointwise::norm;
  return is_norm ? norm : other;
}

/// The part that a communicating task has by its own name, whatever was launched before it.
std::optional<StepPart> part_by_name(std::string_view name) {
  using enum StepPart;
  if (name == "wait for the other ranks" || name == "wait for stage") return waiting;
  if (name.starts_with("dispatch") || name.ends_with(" counts") || name == "wait for tokens") return moe_dispatch;
  if (name.starts_with("combine") || name == "wait for results") return moe_combine;
  if (name == "send to next stage") return send_recv;
  const auto part = step_part_named(name);
  return part && is_communication(*part) ? part : std::nullopt;
}

}  // namespace

std::optional<StepPart> step_part_named(std::string_view name) {
  const auto* found = std::ranges::find(step_part_names, name);
  if (found == step_part_names.end()) return std::nullopt;
  return static_cast<StepPart>(found - step_part_names.begin());
}

std::vector<StepPart> parts_of_tasks(const Program& program) {
  std::vector<StepPart> parts;
  parts.reserve(program.tasks.size());
  // A collective's launch bears its name, and its steps follow within the same op.
  std::string_view op_of_call;
  StepPart call = StepPart::other_communication;
  for (const Task& task : program.tasks) {
    if (const auto local = local_part_of(task)) {
      parts.push_back(*local);
      continue;
    }
    const auto [op, name] = op_and_name_in(task.label);
    const bool continues = !task.launched && op == op_of_call;
    parts.push_back(part_by_name(name).value_or(continues ? call : StepPart::other_communication));
    if (task.launched) std::tie(op_of_call, call) = std::pair(op, parts.back());
  }
  return parts;
}

}  // namespace fusesim
