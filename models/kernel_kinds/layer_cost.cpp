#include "fusesim/models/kernel_kinds/layer_cost.hpp"

#include <algorithm>
#include <cmath>

namespace fusesim {
namespace {

constexpr int64_t tile_rows = 128;
constexpr int64_t least_rows = 64;
/// A decoding kernel shares a sequence's keys out among idle SMs, down to this many each.
constexpr double least_keys_a_split = 256;
/// The backward pass has five products, where the forward one has two.
constexpr double backward_factor = 2.5;

/// Latent attention has so many heads on one key that it computes as a prefill does.
bool decodes(const AttentionShape& shape) { return shape.queries == 1 && !shape.latent; }

}  // namespace

size_t AttentionCall::family() const {
  // The figures of an 8-bit prefill hold the quantising of all its keys, but a cache is quantised already.
  const bool has_narrow_keys = size_of(key_dtype) <= 1 && !shape.latent;
  return (decodes(shape) ? 1 : 0) + (has_narrow_keys ? 2 : 0);
}

std::array<double, 3> AttentionCall::point() const {
  return {real(shape.batch) * real(decodes(shape) ? shape.key_heads : shape.heads),
          real(shape.keys_seen_by(shape.queries - 1).size()), real(shape.width)};
}

std::string attention_key(size_t family) { return std::string("attention.") + attention_names.at(family); }

KernelCost attention_cost(const System& system, const AttentionCall& call) {
  const AttentionShape& shape = call.shape;
  if (shape.batch * shape.queries * shape.heads == 0) return {};
  const Device& device = system.device;
  const AttentionModel& model = system.attention_models.at(call.family());
  const double peak = device.peak(call.dtype) > 0 ? device.peak(call.dtype) : device.flops;
  const double widths = real(shape.width + shape.value_width);
  const double a_score =
      (2 * widths / (peak * model.efficiency) + model.score_cost / device.flops) / power_budget(device).clock();

  // The queries of all heads of one key head are the rows of its tiles. Tiles on the diagonal are computed whole.
  const int64_t rows = shape.queries * (shape.heads / shape.key_heads);
  const double problems = real(shape.batch) * real(shape.key_heads);
  const double tiles = problems * real(divide_up(rows, tile_rows));
  const double paid_rows = real(device.tiles ? divide_up(rows, least_rows) * least_rows : rows);
  const double diagonal = device.tiles && shape.causal ? real(std::min(shape.queries, tile_rows)) / 2 : 0;
  const double paid_keys =
      std::max(shape.pairs() / real(shape.queries) + diagonal, real(device.tiles ? least_rows : 1));
  const Seconds compute = Seconds(problems * paid_rows * paid_keys * a_score) + model.tile_latency * tiles / device.sms;

  const double seen = real(shape.keys_seen_by(shape.queries - 1).size());
  const double splits =
      shape.queries > 1 ? 1 : std::clamp(device.sms / tiles, 1.0, std::max(seen / least_keys_a_split, 1.0));
  const Seconds one_tile(device.tiles ? seen / splits * std::min(paid_rows, real(tile_rows)) * a_score * device.sms
                                      : 0);

  const double key_row = real(shape.key_heads) * (shape.latent ? real(shape.width) : widths);
  const double new_tokens = real(shape.batch) * real(shape.queries);
  const double bytes =
      real(shape.batch) * real(shape.keys - shape.keys_seen_by(0).begin) * key_row * size_of(call.key_dtype) +
      new_tokens * 2 * (real(shape.heads) * widths + model.input_passes * (real(shape.heads * shape.width) + key_row));
  const Seconds memory(bytes / (device.memory_bandwidth * model.memory_efficiency));

  const Seconds longest = std::max({compute, one_tile, memory});
  const double learned = shape.latent ? 1 : system.correction(attention_key(call.family()), call.point());
  const Seconds busy =
      std::max(blended({compute, one_tile, memory}, model.blend) * learned, Seconds(shape.flops() / peak)) *
      (call.is_backward ? backward_factor : 1);
  return {.startup = model.startup * learned,
          .busy = busy,
          .sms = real(device.sms),
          .memory_bytes = std::min(bytes, busy.count() * device.memory_rate()),
          .bound = longest == compute  ? Bound::compute
                   : longest == memory ? Bound::memory
                                       : Bound::latency};
}

KernelCost pointwise_cost(const System& system, Pointwise kind, double bytes, int64_t rows) {
  const PointwiseModel& model = system.pointwise_models.at(static_cast<size_t>(kind));
  KernelCost cost = streaming_cost(system, bytes);
  cost.busy /= model.efficiency;
  if (rows > 0) cost.busy += Seconds(model.row_passes * bytes / real(rows) / system.device.row_rate());
  cost.memory_bytes = std::min(cost.memory_bytes, cost.busy.count() * system.device.memory_rate());
  return cost;
}

}  // namespace fusesim
