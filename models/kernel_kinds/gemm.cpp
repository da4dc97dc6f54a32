#include "fusesim/models/kernel_kinds/gemm.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace fusesim {
namespace {

// Shapes that cuBLAS and CUTLASS ship. Either side may lie along M.
constexpr std::array<Tile, 9> library_tiles{
    {{128, 256}, {128, 192}, {128, 128}, {64, 256}, {64, 128}, {64, 64}, {32, 128}, {32, 64}, {16, 64}}};
constexpr std::array<int64_t, 5> k_splits{1, 2, 4, 8, 16};
constexpr int64_t k_step = 64;

/// Each array has a place for every dtype.
struct GemmFigures {
  std::array<GemmModel, all_dtypes.size()> dense{};
  std::array<std::array<GroupedModel, all_dtypes.size()>, 3> grouped{};  ///< Indexed by ExpertKernel.
};

auto& all_gemm_figures(auto& system) { return system.kernel_figures.template get<GemmFigures>(); }

void add_dense_figures(FigureTable& table, DType dtype) {
  const std::string prefix = "gemm." + name_of(dtype) + ".";
  const auto field = [=](auto GemmModel::*member) {
    return [=](auto& system) { return &(all_gemm_figures(system).dense.at(static_cast<size_t>(dtype)).*member); };
  };
  table.add(prefix + "startup", any_time(), field(&GemmModel::startup), "fixed cost of a library GEMM");
  table.add(prefix + "efficiency", any_share(), field(&GemmModel::efficiency), "share of the peak in the main loop");
  table.add(prefix + "memory_efficiency", any_share(), field(&GemmModel::memory_efficiency),
            "share of the memory bandwidth");
  table.add(prefix + "feed_cost", number_in(0, 1e4), field(&GemmModel::feed_cost),
            "bf16 FLOPs in the time that an SM loads a byte");
  table.add(prefix + "store_cost", number_in(0, 1e5), field(&GemmModel::store_cost),
            "bf16 FLOPs in the time that an SM stores a byte");
  table.add(prefix + "tile_latency", any_time(), field(&GemmModel::tile_latency), "to start and end a tile");
  table.add(prefix + "split_latency", any_time(), field(&GemmModel::split_latency), "to add the parts of a split K");
  table.add(prefix + "tail_weight", number_in(0, 1), field(&GemmModel::tail_weight),
            "share of the last wave's empty part that is paid");
  table.add(prefix + "blend", number_in(1, 32), field(&GemmModel::blend), "p of the p-norm of compute and memory time");
  table.add(prefix + "input_passes", number_in(0, 100), field(&GemmModel::input_passes),
            "bytes moved per input element before the GEMM, to quantise it");
}

void add_grouped_figures(FigureTable& table, ExpertKernel kernel, DType dtype) {
  const std::string prefix = grouped_prefix(kernel, dtype);
  const auto field = [=](auto GroupedModel::*member) {
    return [=](auto& system) {
      return &(all_gemm_figures(system).grouped.at(static_cast<size_t>(kernel)).at(static_cast<size_t>(dtype)).*member);
    };
  };
  table.add(prefix + "startup", any_time(), field(&GroupedModel::startup),
            "of a grouped GEMM, on top of a dense one's");
  table.add(prefix + "efficiency", number_in(1e-3, 10), field(&GroupedModel::efficiency),
            "its main loop's speed over a dense one's");
  table.add(prefix + "memory_efficiency", number_in(1e-3, 10), field(&GroupedModel::memory_efficiency),
            "the same for reading the weights");
  table.add(prefix + "padding", number_in(0, 4), field(&GroupedModel::padding),
            "share that is paid of the rows that fill each group up to 64, or to 128 if packed");
  table.add(prefix + "tile_latency", any_time(), field(&GroupedModel::tile_latency),
            "to start and end a tile of 128 x 128");
  table.add(prefix + "step_latency", any_time(), field(&GroupedModel::step_latency),
            "the least that a tile takes for 64 of K");
  table.add(prefix + "blend", number_in(1, 32), field(&GroupedModel::blend),
            "p of the p-norm of compute, memory and one tile's time");
  table.mark_ratios(prefix);
}

PowerBudget power_of(const System& system, GemmShape whole, DType input, int sms) {
  // A measured `sm_scaling` already includes the power that idle SMs leave to the others.
  const double share = system.overlap.sm_scaling == 1 ? real(sms) / system.device.sms : 1;
  return power_budget(system.device, Seconds(whole.flops() / system.device.peak(input)), share);
}

/// One SM's time for one tile: each step along K waits for the tensor cores or for its operands, then it is stored.
Seconds tile_time(const System& system, Tile tile, int64_t k, GemmTypes types) {
  const Device& device = system.device;
  const GemmModel& model = gemm_figures(system, types.input);
  const double area = real(tile.rows * tile.columns);
  const double multiply = 2 * area / (device.peak(types.input) * model.efficiency);
  const double operands = real(tile.rows) * size_of(types.input) + real(tile.columns) * types.weight_bytes();
  const double feed = operands * model.feed_cost / device.flops;
  const double store = area * size_of(types.output) * model.store_cost / device.flops;
  const double steps = real(divide_up(k, k_step) * k_step);
  return model.tile_latency + Seconds((steps * std::max(multiply, feed) + store) * device.sms);
}

struct Tiling {
  Seconds time{unlimited};
  double occupancy = 1;
};

Tiling best_tiling(const System& system, GemmShape shape, GemmTypes types) {
  const GemmModel& model = gemm_figures(system, types.input);
  if (!system.device.tiles) return {Seconds(shape.flops() / (system.device.peak(types.input) * model.efficiency))};
  Tiling best;
  for (const Tile tile : library_tiles) {
    const double tiles = real(std::min(divide_up(shape.m, tile.rows) * divide_up(shape.n, tile.columns),
                                       divide_up(shape.n, tile.rows) * divide_up(shape.m, tile.columns)));
    for (const int64_t splits : k_splits) {
      const double filled = tiles * real(splits) / system.device.sms;
      // With many shapes to choose from, the library avoids most of a partly filled last wave.
      const double waves = filled <= 1 ? 1 : std::lerp(filled, std::ceil(filled), model.tail_weight);
      const Seconds time = waves * tile_time(system, tile, divide_up(shape.k, splits), types) +
                           (splits > 1 ? model.split_latency : Seconds{});
      if (time < best.time) best = {time, filled / waves};
      if (filled >= 1) break;
    }
  }
  return best;
}

/// No kernel beats the peak of the SMs that it holds, or draws more than memory delivers: the rest came from the cache.
KernelCost within_limits(KernelCost cost, const Device& device, double flops, DType input) {
  const Seconds at_peak(flops / device.peak(input));
  cost.busy = std::max(cost.busy, at_peak);
  cost.sms = std::min<double>(std::max(cost.sms, device.sms * (at_peak / cost.busy)), device.sms);
  cost.memory_bytes = std::min(cost.memory_bytes, cost.busy.count() * device.memory_rate());
  return cost;
}

double correction_for(const System& system, GemmShape shape, DType input) {
  return system.correction(gemm_correction_key(input), std::array{real(shape.m), real(shape.n), real(shape.k)});
}

/// The products of a task as one shape, stacked along M.
GemmShape stacked(const Gemm& gemm) {
  GemmShape shape;
  for (const Product& product : gemm.products) {
    shape = {shape.m + product.out.rows.size(), std::max(shape.n, product.out.columns.size()),
             product.input.columns.size()};
  }
  return shape;
}

double flops_of(const Gemm& gemm) {
  double flops = 0;
  for (const Product& product : gemm.products) flops += 2 * product.out.elements() * real(product.input.columns.size());
  return flops;
}

/// The memory traffic of passing over the weights `passes` times. Weights that outgrow the cache come from memory.
double reread_bytes(const System& system, GemmShape whole, GemmTypes types, double passes) {
  const double weights = real(whole.n) * real(whole.k) * types.weight_bytes();
  const double cache = system.device.cache_size * system.overlap.cache_share;
  const double missed = std::clamp(weights / std::max(cache, 1.0) - 1, 0.0, 1.0);
  return passes * weights * missed;
}

/// In a large cache, small operands stay resident between two runs of a GEMM.
double bytes_from_memory(const Device& device, double bytes) {
  if (device.kept_bytes == 0) return bytes;
  // The evicted share rises from 0 to 1 over a 30% range around `kept_bytes`.
  return bytes * std::clamp(0.5 + (bytes / device.kept_bytes - 1) / 0.3, 0.0, 1.0);
}

/// A device without tiles, such as a CPU, calls its library for each product.
KernelCost one_by_one(const System& system, const Gemm& gemm, GemmTypes types) {
  KernelCost all{.sms = real(system.device.sms)};
  for (const auto& [input, weight, out] : gemm.products) {
    const KernelCost one = gemm_cost(system, {out.rows.size(), out.columns.size(), input.columns.size()}, types);
    all.busy += one.busy + std::exchange(all.startup, one.startup);
    all.memory_bytes += one.memory_bytes;
    all.bound = one.bound;
  }
  return all;
}

KernelCost chunk_cost(const System& system, const Gemm& gemm, GemmTypes types) {
  const GemmShape shape = stacked(gemm);
  KernelCost cost = system.device.tiles ? gemm_cost(system, shape, types) : one_by_one(system, gemm, types);
  const double reread = reread_bytes(system, gemm.whole, types, real(shape.n) / real(gemm.whole.n));
  // Tables time one GEMM again and again. Short kernels that each start cold get less of the memory's bandwidth.
  cost.memory_bytes = std::max(cost.memory_bytes, reread / system.overlap.reread_efficiency);
  return cost;
}

/// An SM's time when only the SMs of `waves` are active, divided by its time on a fully busy device.
double relief(const System& system, const Waves& waves) {
  return std::pow(real(waves.sms) / system.device.sms, 1 - system.overlap.sm_scaling);
}

KernelCost waves_cost(const System& system, const Gemm& gemm, const Waves& waves, GemmTypes types) {
  // Tiles are ordered in groups that share operands. This many rows or columns of a group stay in the cache.
  constexpr int64_t widest_group = 2048;
  const GemmShape whole = gemm.whole;
  const double outputs = flops_of(gemm) / (2 * real(whole.k));
  const double weight_passes = outputs / real(whole.n) / real(std::min(waves.band_rows, widest_group));
  const double input_bytes = outputs / real(std::min(whole.n, widest_group)) * real(whole.k) * size_of(types.input);
  const Seconds one_wave = tile_time(system, waves.tile, whole.k, types) * system.overlap.fixed_tile_slowdown *
                           correction_for(system, whole, types.input) * relief(system, waves) /
                           power_of(system, whole, types.input, waves.sms).clock();
  return {.startup = gemm_figures(system, types.input).startup,
          .busy = real(waves.count) * one_wave,
          .sms = real(waves.sms),
          .memory_bytes =
              reread_bytes(system, whole, types, weight_passes) + input_bytes + outputs * size_of(types.output)};
}

KernelCost experts_cost(const System& system, const Gemm& gemm, GemmTypes types) {
  const GroupedShape shape = grouped_shape(gemm);
  if (gemm.batched && system.device.tiles) return batched_gemm_cost(system, shape, types);
  const KernelCost own = grouped_gemm_cost(system, shape, types);
  if (!gemm.may_widen || size_of(types.input) > 1 || system.device.peak(DType::bf16) == 0) return own;
  const KernelCost widened = grouped_gemm_cost(system, shape, {DType::bf16, types.output});
  return widened.total() < own.total() ? widened : own;
}

}  // namespace

void Gemm::add_figures(FigureTable& table) {
  for (const DType dtype : gemm_families) add_dense_figures(table, dtype);
  for (const DType dtype : gemm_families) add_grouped_figures(table, ExpertKernel::tuned, dtype);
  for (const DType dtype : {DType::bf16, DType::fp8_block}) add_grouped_figures(table, ExpertKernel::engine, dtype);
  for (const DType dtype : {DType::bf16, DType::fp8}) add_grouped_figures(table, ExpertKernel::widening, dtype);
}

KernelOperands operands_of(const Gemm& gemm) {
  KernelOperands operands;
  for (const Product& product : gemm.products) {
    if (product.out.empty()) continue;
    for_each_field(product, [&](const auto& field, const Region& region) { operands.add(field.access, region); });
  }
  return operands;
}

const char* shape_fault(const Gemm& gemm) {
  const auto fits = [](const Product& product) {
    const auto& [input, weight, out] = product;
    return input.rows.size() == out.rows.size() && weight.rows.size() == out.columns.size() &&
           input.columns.size() == weight.columns.size();
  };
  return std::ranges::all_of(gemm.products, fits) ? nullptr : "multiplies shapes that do not fit";
}

void run_on(Symbols& symbols, const Gemm& gemm) {
  for (const auto& [input, weight, out] : gemm.products) symbols.multiply(input, weight, out, gemm.scale);
}

KernelCost cost_of(const Gemm& gemm, const KernelContext& context) {
  return gemm.products.empty() ? KernelCost{} : gemm_cost(context.system, gemm, types_of(gemm, context.buffers));
}

const GemmModel& gemm_figures(const System& system, DType input) {
  return all_gemm_figures(system).dense.at(static_cast<size_t>(gemm_family(input)));
}

const GroupedModel& grouped_figures(const System& system, ExpertKernel kernel, DType input) {
  return all_gemm_figures(system).grouped.at(static_cast<size_t>(kernel)).at(static_cast<size_t>(gemm_family(input)));
}

void slow_gemms(System& system, double factor) {
  system.device.flops /= factor;
  system.device.power_window *= factor;
  for (GemmModel& model : all_gemm_figures(system).dense) {
    model.memory_efficiency /= factor;
    for (Seconds* latency : {&model.startup, &model.tile_latency, &model.split_latency}) *latency *= factor;
  }
}

GemmTypes types_of(const Gemm& gemm, std::span<const Buffer> buffers) {
  const Product& first = gemm.products.front();
  GemmTypes types{buffers[first.input.buffer].dtype, buffers[first.out.buffer].dtype, gemm.quantises};
  if (const auto& format = buffers[first.weight.buffer].format) {
    types.input = format->math;
    // The figures of a dtype's own GEMM already include reading its scales.
    if (format->is_widened()) types.narrow_weight = format->stored_bytes();
  }
  return types;
}

std::string gemm_correction_key(DType input) { return "gemm." + name_of(gemm_family(input)); }

KernelCost modelled_gemm_cost(const System& system, GemmShape shape, GemmTypes types) {
  const Device& device = system.device;
  const GemmModel& model = gemm_figures(system, types.input);
  const double m = real(shape.m);
  const double n = real(shape.n);
  const double k = real(shape.k);
  const double bytes = (m * size_of(types.input) + n * types.weight_bytes()) * k + m * n * size_of(types.output);
  if (m * n == 0) return {};
  if (k == 0) return streaming_cost(system, bytes);

  const PowerBudget power = power_of(system, shape, types.input, device.sms);
  Tiling tiling = best_tiling(system, shape, types);
  tiling.time /= power.clock();
  const double memory_rate = device.memory_bandwidth * model.memory_efficiency;
  const Seconds memory(bytes_from_memory(device, bytes) / memory_rate);
  const double quantised_bytes = types.quantises ? m * k * model.input_passes : 0;
  const KernelCost cost{.startup = model.startup,
                        .busy = blended({tiling.time, memory}, model.blend) + Seconds(quantised_bytes / memory_rate),
                        .sms = device.sms * tiling.occupancy,
                        .memory_bytes = bytes + quantised_bytes,
                        .bound = memory > tiling.time ? Bound::memory : Bound::compute,
                        .power = power};
  return within_limits(cost, device, shape.flops(), types.input);
}

KernelCost gemm_cost(const System& system, GemmShape shape, GemmTypes types) {
  KernelCost cost = modelled_gemm_cost(system, shape, types);
  if (shape.flops() == 0) return cost;
  const double factor = correction_for(system, shape, types.input);
  cost.startup *= factor;
  cost.busy *= factor;
  return within_limits(cost, system.device, shape.flops(), types.input);
}

KernelCost gemm_share_cost(const System& system, const Gemm& gemm, GemmTypes types) {
  if (gemm.grouped) return experts_cost(system, gemm, types);
  if (flops_of(gemm) == 0) return gemm_cost(system, stacked(gemm), types);
  KernelCost cost = gemm_cost(system, gemm.whole, types);
  const double share = flops_of(gemm) / gemm.whole.flops();
  cost.busy *= share;
  cost.memory_bytes *= share;
  if (gemm.waves && gemm.waves->sms < cost.sms) {
    const PowerBudget power = power_of(system, gemm.whole, types.input, gemm.waves->sms);
    cost.busy *= std::pow(cost.sms / gemm.waves->sms, system.overlap.sm_scaling) * cost.power.clock() / power.clock();
    cost.power = power;
    cost.sms = gemm.waves->sms;
  }
  return cost;
}

KernelCost gemm_cost(const System& system, const Gemm& gemm, GemmTypes types) {
  const double flops = flops_of(gemm);
  const KernelCost share = gemm_share_cost(system, gemm, types);
  if (flops == 0 || gemm.grouped || (!gemm.waves && flops == gemm.whole.flops())) return share;

  KernelCost cost = gemm.waves && system.device.tiles ? waves_cost(system, gemm, *gemm.waves, types)
                                                      : chunk_cost(system, gemm, types);
  cost.sms = std::min(cost.sms, real(gemm.waves ? gemm.waves->sms : system.device.sms));
  if (const Seconds memory(cost.memory_bytes / system.device.memory_rate()); memory > cost.busy) {
    cost.busy = memory;
    cost.bound = Bound::memory;
  }
  // A short kernel timed alone runs at a higher clock than a long one, but pieces run back to back: they cannot beat
  // their share of the whole.
  cost.busy = std::max(cost.busy, share.busy);
  cost.power = share.power;
  cost.sms = std::max(cost.sms, share.sms * (share.busy / cost.busy));
  return within_limits(cost, system.device, flops, types.input);
}

std::span<const Tile> fused_tiles(const Device& device) {
  static constexpr std::array<Tile, 2> nvidia_tiles{{{128, 256}, {128, 128}}};
  // The tiles of Triton-distributed, Iris and Composable Kernel.
  static constexpr std::array<Tile, 8> amd_tiles{
      {{256, 256}, {128, 256}, {256, 128}, {128, 128}, {256, 64}, {64, 128}, {32, 128}, {16, 128}}};
  // The accumulator of a cube core holds 128 x 256, and CANN cuts that down to 16 rows where there are few.
  static constexpr std::array<Tile, 6> ascend_tiles{
      {{128, 256}, {256, 128}, {128, 128}, {64, 256}, {32, 256}, {16, 256}}};
  if (device.ascend) return ascend_tiles;
  return device.is_amd() ? std::span<const Tile>(amd_tiles) : nvidia_tiles;
}

Tile tuned_tile(const System& system, GemmShape shape, GemmTypes types, int sms) {
  const auto time_with = [&](Tile tile) {
    const int64_t waves = divide_up(divide_up(shape.m, tile.rows) * divide_up(shape.n, tile.columns), sms);
    return real(waves) * tile_time(system, tile, shape.k, types);
  };
  const std::span<const Tile> tiles = fused_tiles(system.device);
  Tile best = tiles.front();
  // A larger tile reads less, so a later one must be clearly faster.
  for (const Tile tile : tiles) best = time_with(tile) < 0.98 * time_with(best) ? tile : best;
  return best;
}

std::string grouped_prefix(ExpertKernel kernel, DType input) {
  constexpr std::array groups{"grouped.", "engine_experts.", "widening_experts."};
  return groups.at(static_cast<size_t>(kernel)) + name_of(gemm_family(input)) + ".";
}

std::vector<FreeFigure> grouped_figures_to_fit(ExpertKernel kernel, DType input) {
  const std::string prefix = grouped_prefix(kernel, input);
  return {{prefix + "startup", nanosecond, millisecond},
          {prefix + "efficiency", 0.05, 2},
          {prefix + "memory_efficiency", 0.05, 2},
          {prefix + "padding", 0.01, 4},
          {prefix + "tile_latency", nanosecond, millisecond},
          {prefix + "step_latency", nanosecond, millisecond},
          {prefix + "blend", 1, 16, design_freedom}};
}

GroupedShape grouped_shape(const Gemm& gemm) {
  GroupedShape shape{.alignment = gemm.alignment, .kernel = gemm.kernel};
  const Region* last = nullptr;
  for (const Product& product : gemm.products) {
    if (product.out.empty()) continue;
    shape.n = product.out.columns.size();
    shape.k = product.input.columns.size();
    if (last == nullptr || last->buffer != product.weight.buffer || last->rows != product.weight.rows)
      shape.rows.push_back(0);
    shape.rows.back() += product.out.rows.size();
    last = &product.weight;
  }
  return shape;
}

KernelCost batched_gemm_cost(const System& system, const GroupedShape& shape, GemmTypes types) {
  if (shape.rows.empty()) return {};
  const int64_t rows = shape.rows.front();
  const int64_t count = std::ssize(shape.rows);
  KernelCost cost = gemm_cost(system, {rows, count * shape.n, shape.k}, types);
  cost.memory_bytes += real(count - 1) * real(rows) * real(shape.k) * size_of(types.input);
  cost.busy = std::max(cost.busy, Seconds(cost.memory_bytes / system.device.memory_rate()));
  return cost;
}

KernelCost grouped_gemm_cost(const System& system, const GroupedShape& shape, GemmTypes types) {
  constexpr int64_t tile_side = 128;
  const Device& device = system.device;
  const GemmModel& dense = gemm_figures(system, types.input);
  const GroupedModel& model = grouped_figures(system, shape.kernel, types.input);
  // A layer's grouped GEMMs follow each other, so none of them is a short burst.
  KernelCost cost{.startup = dense.startup + model.startup, .sms = real(device.sms), .power = power_budget(device)};
  int64_t rows = 0;
  int64_t padded_rows = 0;
  int64_t bands = 0;
  for (const int64_t group_rows : shape.rows) {
    rows += group_rows;
    padded_rows += divide_up(group_rows, shape.alignment) * shape.alignment;
    bands += divide_up(group_rows, tile_side);
    if (!device.tiles) cost.busy += gemm_cost(system, {group_rows, shape.n, shape.k}, types).busy;
  }
  if (rows == 0) return cost;
  const double n = real(shape.n);
  const double k = real(shape.k);
  cost.memory_bytes =
      (real(std::ssize(shape.rows)) * n * types.weight_bytes() + real(rows) * size_of(types.input)) * k +
      real(rows) * n * size_of(types.output);
  const Seconds memory(cost.memory_bytes /
                       (device.memory_bandwidth * std::min(dense.memory_efficiency * model.memory_efficiency, 1.0)));
  const double paid_rows = real(rows) + model.padding * real(padded_rows - rows);
  const double efficiency = std::min(dense.efficiency * model.efficiency * cost.power.clock(), 1.0);
  const Seconds compute = Seconds(2 * paid_rows * n * k / (device.peak(types.input) * efficiency)) +
                          model.tile_latency * real(bands * divide_up(shape.n, tile_side)) / device.sms;
  const Seconds one_tile = model.step_latency * real(divide_up(shape.k, k_step));
  const Seconds longest = std::max({memory, compute, one_tile});
  if (device.tiles) cost.busy = blended({memory, compute, one_tile}, model.blend);
  cost.bound = longest == compute ? Bound::compute : longest == memory ? Bound::memory : Bound::latency;
  return within_limits(cost, device, 2 * real(rows) * n * k, types.input);
}

}  // namespace fusesim
