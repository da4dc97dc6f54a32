#pragma once

#include "fusesim/models/hardware/power.hpp"
#include "fusesim/models/schedule/schedule.hpp"

namespace fusesim {

/// What limits a piece of work, or a whole schedule.
enum class Bound : uint8_t { compute, memory, link, network, latency, launch };

inline constexpr std::array bound_names{"compute", "memory", "link", "network", "latency", "launch"};

inline const char* name_of(Bound bound) { return bound_names.at(static_cast<size_t>(bound)); }

/// The time of parts that overlap: their sum for a `power` of 1, and the nearer the longest, the higher that is.
Seconds blended(std::initializer_list<Seconds> parts, double power);

/// What a kernel takes when it runs alone, and what it holds meanwhile.
struct KernelCost {
  Seconds startup{};        ///< Holds nothing.
  Seconds busy{};           ///< Stretches if it gets fewer SMs or less memory bandwidth.
  double sms = 0;           ///< On average, so a partly filled wave leaves some to other kernels.
  double memory_bytes = 0;  ///< Never more than memory delivers in `busy`.
  Bound bound = Bound::compute;
  PowerBudget power{};  ///< It counts only where the bound is compute.

  Seconds total() const { return startup + busy; }
};

struct GemmTypes {
  DType input = DType::bf16;
  DType output = DType::bf16;
  bool quantises = false;                 ///< Its time holds making an 8-bit input, as in the tables of GEMMs alone.
  std::optional<double> narrow_weight{};  ///< The bytes of a weight that is widened to `input`.

  double weight_bytes() const { return narrow_weight.value_or(size_of(input)); }
};

/// Those of a task that has products.
GemmTypes types_of(const Program& program, const Gemm& gemm);

/// The name of the correction for GEMMs on `input`.
std::string gemm_correction_key(DType input);

/// The vendor library's GEMM by the physical model alone: the best of its tile shapes and splits of K.
KernelCost modelled_gemm_cost(const System& system, GemmShape shape, GemmTypes types);

/// The same with the learned correction.
KernelCost gemm_cost(const System& system, GemmShape shape, GemmTypes types);

/// A GEMM task: a whole GEMM, a chunk of one, or some waves of a fused kernel.
KernelCost gemm_cost(const System& system, const Gemm& gemm, GemmTypes types);

/// The tiles that fused kernels on the device are tuned over, the largest first.
std::span<const Tile> fused_tiles(const Device& device);

/// Of those, the one with which `sms` SMs multiply `shape` fastest.
Tile tuned_tile(const System& system, GemmShape shape, GemmTypes types, int sms);

/// The task if cutting a GEMM cost nothing: its share of the whole, on the SMs that it has.
KernelCost gemm_share_cost(const System& system, const Gemm& gemm, GemmTypes types);

/// A kernel that only reads and writes `bytes`.
KernelCost streaming_cost(const System& system, double bytes);

/// Products with weights of one shape.
struct GroupedShape {
  int64_t n = 0;
  int64_t k = 0;
  std::vector<int64_t> rows;  ///< Of each group that has any.
  int64_t alignment = masked_alignment;
  ExpertKernel kernel = ExpertKernel::tuned;
};

/// The group of figures that time such a kernel, as in "grouped.bf16.".
std::string grouped_prefix(ExpertKernel kernel, DType input);

/// Products that follow each other with the same weight are one group.
GroupedShape grouped_shape(const Gemm& gemm);
KernelCost grouped_gemm_cost(const System& system, const GroupedShape& shape, GemmTypes types);

/// What a kernel other than a GEMM moves through memory.
double traffic_of(const Program& program, const Task& task);

/// A norm gives each row to one SM, so few rows cannot fill the memory.
KernelCost norm_cost(const System& system, double bytes, int64_t rows);

}  // namespace fusesim
