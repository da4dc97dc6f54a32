#pragma once

#include "fusesim/models/hardware/figure.hpp"
#include "fusesim/models/kernel_kinds/kernel.hpp"

// Matrix products: the library's GEMM, chunks and waves of one, and the grouped GEMM of experts.

namespace fusesim {

struct GemmShape {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;

  double flops() const { return 2 * static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k); }
  bool operator==(const GemmShape&) const = default;
};

struct Tile {
  int64_t rows = 0;
  int64_t columns = 0;
};

/// out = input x weight^T. Users' schedules name their operands with another `Box` than Region.
template <typename Box>
struct ProductOf {
  Box input;
  Box weight;
  Box out;

  static constexpr auto fields() {
    return std::tuple{read_field("input", &ProductOf::input), read_field("weight", &ProductOf::weight),
                      written_field("out", &ProductOf::out)};
  }
};

using Product = ProductOf<Region>;

/// Some waves of a fused kernel, which has one tile shape and pays for whole waves.
struct Waves {
  Tile tile;
  int64_t count = 0;
  int sms = 0;
  int64_t band_rows = 0;    ///< Tiles share weights through the cache only within a band of this many rows.
  bool persistent = false;  ///< The kernel keeps its SMs, whereas others yield theirs to transfers.
};

/// A grouped GEMM pads each group to at least a tensor core's rows. If the groups are packed in one matrix, as in
/// DeepGEMM after DeepEP's normal dispatch, each group starts on a tile boundary.
inline constexpr int64_t masked_alignment = 64;
inline constexpr int64_t packed_alignment = 128;

struct Gemm {
  std::vector<Product> products;  ///< All products run as one kernel.
  GemmShape whole;                ///< The rank's whole GEMM, of which this is a piece.
  std::optional<Waves> waves;     ///< If absent, the library picks the tiles.
  bool quantises = false;         ///< The time includes quantising the input to 8 bits.
  bool grouped = false;  ///< The products have weights of their own, as experts do. `whole` and `waves` are not used.
  bool batched = false;  ///< Those groups have equal rows, so the dense library runs them as a batch.
  int64_t alignment = masked_alignment;  ///< Each group's rows are padded to a multiple of this.
  ExpertKernel kernel = ExpertKernel::tuned;
  bool may_widen = false;  ///< A grouped GEMM on 8 bits or fewer gives way to the 16-bit kernel where that is faster.
  float scale = 1;         ///< A factor on every product.

  static void add_figures(FigureTable& table);
};

KernelOperands operands_of(const Gemm& gemm);
const char* shape_fault(const Gemm& gemm);
void run_on(Symbols& symbols, const Gemm& gemm);
KernelCost cost_of(const Gemm& gemm, const KernelContext& context);

/// The dtypes whose GEMM kernels are modelled, and the one that stands for any other.
inline constexpr std::array gemm_families{DType::bf16,      DType::fp32, DType::fp8,
                                          DType::fp8_block, DType::fp4,  DType::int8};

constexpr DType gemm_family(DType dtype) {
  if (dtype == DType::fp16) return DType::bf16;
  if (dtype == DType::hif8 || timed_as(dtype) == DType::fp8) return DType::fp8;
  return timed_as(dtype) == DType::int32 ? DType::fp32 : dtype;
}

/// The figures of the library's GEMM. gemm.cpp says what each means.
struct GemmModel {
  Seconds startup{};
  double efficiency = 1;
  double memory_efficiency = 1;
  double feed_cost = 0;
  double store_cost = 0;
  Seconds tile_latency{};
  Seconds split_latency{};
  double tail_weight = 0;
  double blend = 8;
  double input_passes = 0;
};

/// The figures of a grouped GEMM, relative to the library's dense GEMM.
struct GroupedModel {
  Seconds startup{};
  double efficiency = 1;
  double memory_efficiency = 1;
  double padding = 0;
  Seconds tile_latency{};
  Seconds step_latency{};
  double blend = 8;
};

const GemmModel& gemm_figures(const System& system, DType input);
const GroupedModel& grouped_figures(const System& system, ExpertKernel kernel, DType input);

/// Makes every dense GEMM take `factor` times as long.
void slow_gemms(System& system, double factor);

struct GemmTypes {
  DType input = DType::bf16;
  DType output = DType::bf16;
  bool quantises = false;                 ///< The time includes quantising the input to 8 bits, as in GEMM-only tables.
  std::optional<double> narrow_weight{};  ///< The bytes of a weight that is widened to `input`.

  double weight_bytes() const { return narrow_weight.value_or(size_of(input)); }
};

/// The kernel must have a product.
GemmTypes types_of(const Gemm& gemm, std::span<const Buffer> buffers);

/// The name of the correction for GEMMs on `input`.
std::string gemm_correction_key(DType input);

/// The vendor library's GEMM by the physical model alone: the best of its tile shapes and splits of K.
KernelCost modelled_gemm_cost(const System& system, GemmShape shape, GemmTypes types);

/// `modelled_gemm_cost` with the learned correction applied.
KernelCost gemm_cost(const System& system, GemmShape shape, GemmTypes types);

/// A GEMM task: a whole GEMM, a chunk of one, or some waves of a fused kernel.
KernelCost gemm_cost(const System& system, const Gemm& gemm, GemmTypes types);

/// The tiles that fused kernels on the device are tuned over, the largest first.
std::span<const Tile> fused_tiles(const Device& device);

/// The tile of `fused_tiles` with which `sms` SMs multiply `shape` fastest.
Tile tuned_tile(const System& system, GemmShape shape, GemmTypes types, int sms);

/// The task's cost if splitting a GEMM were free: its share of the whole, on the SMs that it has.
KernelCost gemm_share_cost(const System& system, const Gemm& gemm, GemmTypes types);

/// Products with weights of one shape.
struct GroupedShape {
  int64_t n = 0;
  int64_t k = 0;
  std::vector<int64_t> rows;  ///< The row count of each non-empty group.
  int64_t alignment = masked_alignment;
  ExpertKernel kernel = ExpertKernel::tuned;
};

/// The key prefix of a grouped kernel's figures, such as "grouped.bf16.".
std::string grouped_prefix(ExpertKernel kernel, DType input);
std::vector<FreeFigure> grouped_figures_to_fit(ExpertKernel kernel, DType input);

/// Products that follow each other with the same weight are one group.
GroupedShape grouped_shape(const Gemm& gemm);
/// A batch takes as long as one GEMM with all of its weights side by side, or as its bytes take.
KernelCost batched_gemm_cost(const System& system, const GroupedShape& shape, GemmTypes types);

KernelCost grouped_gemm_cost(const System& system, const GroupedShape& shape, GemmTypes types);

}  // namespace fusesim
