#include "fusesim/models/schedule/schedule.hpp"

namespace fusesim {
namespace {

/// Returns an empty result for a task that is no kernel.
template <typename Result, typename Visit>
Result on_kernel(const Task& task, const Visit& visit) {
  return std::visit(
      [&]<typename Work>(const Work& work) {
        if constexpr (AnyKernel<Work>) {
          return visit(work);
        } else {
          return Result{};
        }
      },
      task.work);
}

}  // namespace

KernelOperands operands_of(const Task& task) {
  return on_kernel<KernelOperands>(task, [](const auto& kernel) { return operands_of(kernel); });
}

double traffic_of(const Task& task, std::span<const Buffer> buffers) {
  return task.traffic ? *task.traffic
                      : on_kernel<double>(task, [&](const auto& kernel) { return traffic_of(kernel, buffers); });
}

KernelCost kernel_cost(const System& system, const Task& task, std::span<const Buffer> buffers) {
  const KernelContext context{system, buffers, traffic_of(task, buffers)};
  if (task.timed_as)
    return pointwise_cost(system, *task.timed_as, context.bytes, operands_of(task).written.front().rows.size());
  return on_kernel<KernelCost>(task, [&](const auto& kernel) { return cost_of(kernel, context); });
}

}  // namespace fusesim
