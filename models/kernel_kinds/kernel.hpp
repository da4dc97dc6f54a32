#pragma once

#include <span>

#include "fusesim/models/hardware/bound.hpp"
#include "fusesim/models/hardware/power.hpp"
#include "fusesim/models/operands/fields.hpp"
#include "fusesim/models/operands/promise.hpp"

// What every kind of kernel gives. A kind is a struct, listed in all_kinds.hpp, with these beside it:
//   static fields()                    its operands
//   const char* shape_fault(kernel)    how its operands do not fit each other, or null
//   void run_on(Symbols&, kernel)      what it means
//   static add_figures(FigureTable&)   its fitted keys, if it has any

namespace fusesim {

class FigureTable;

struct KernelOperands {
  std::vector<Region> read;
  std::vector<Region> written;

  void add(Access access, const Region& region) { (access == Access::written ? written : read).push_back(region); }
  void add(Access access, const std::vector<Region>& regions) {
    for (const Region& region : regions) add(access, region);
  }
};

/// A rank's memory as the checker sees it: each element holds an expression in the ranks' inputs.
class Symbols {
 public:
  virtual ~Symbols() = default;

  virtual int rank() const = 0;
  virtual void sum(const std::vector<Region>& terms, const Region& out) = 0;
  virtual void weighted_sum(const std::vector<std::pair<Region, double>>& terms, const Region& out) = 0;
  /// out = scale x input x weight^T
  virtual void multiply(const Region& input, const Region& weight, const Region& out, double scale) = 0;
  /// Writes a function of `operands`, which `result` names in its one contribution.
  virtual void apply(const Promise& result, const std::vector<Region>& operands) = 0;
};

/// The time of a kernel that runs alone, and the resources that it holds meanwhile.
struct KernelCost {
  Seconds startup{};        ///< The kernel holds no resources during this time.
  Seconds busy{};           ///< This time stretches with fewer SMs or less memory bandwidth.
  double sms = 0;           ///< The average SM count: a partly filled wave leaves some to other kernels.
  double memory_bytes = 0;  ///< Never more than memory delivers in `busy`.
  Bound bound = Bound::compute;
  PowerBudget power{};  ///< The budget applies only to compute-bound kernels.

  Seconds total() const { return startup + busy; }
};

/// What a kernel's cost depends on, besides the kernel's own fields.
struct KernelContext {
  const System& system;
  std::span<const Buffer> buffers;
  double bytes = 0;  ///< The kernel's traffic through memory.

  DType dtype_of(const Region& region) const { return buffers[region.buffer].dtype; }
};

/// The time of overlapping parts, as a p-norm: their sum if `power` is 1, and closer to the longest part as `power`
/// grows.
Seconds blended(std::initializer_list<Seconds> parts, double power);

/// A kernel that only reads and writes `bytes`.
KernelCost streaming_cost(const System& system, double bytes);

double bytes_in(std::span<const Buffer> buffers, const Region& region);

// The functions below are defaults, which a kind of kernel may overload.

template <typename Kernel>
KernelOperands operands_of(const Kernel& kernel) {
  KernelOperands operands;
  for_each_field(kernel, [&](const auto& field, const auto& member) { operands.add(field.access, member); });
  return operands;
}

/// The parts of the operands that the kernel really touches, for finding races.
template <typename Kernel>
KernelOperands accesses_of(const Kernel& kernel) {
  return operands_of(kernel);
}

/// The bytes that the kernel moves through memory.
template <typename Kernel>
double traffic_of(const Kernel& kernel, std::span<const Buffer> buffers) {
  const auto [read, written] = operands_of(kernel);
  double bytes = 0;
  for (const Region& region : written) bytes += bytes_in(buffers, region);
  for (const Region& region : read) bytes += bytes_in(buffers, region);
  return bytes;
}

template <typename Kernel>
KernelCost cost_of(const Kernel& /*unused*/, const KernelContext& context) {
  return streaming_cost(context.system, context.bytes);
}

}  // namespace fusesim
