#include "fusesim/models/kernel_kinds/attention.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "fusesim/models/kernel_kinds/gemm.hpp"
#include "fusesim/models/kernel_kinds/sparse_attention.hpp"

namespace fusesim {
namespace {

constexpr KernelFunction attention_function{"attention into "};

struct AttentionModel {
  Seconds startup{};
  double efficiency = 1;
  double score_cost = 0;
  double memory_efficiency = 1;
  double input_passes = 0;
  Seconds tile_latency{};
  double blend = 32;
};

auto& attention_figures(auto& system, size_t family) {
  return system.kernel_figures.template get<std::array<AttentionModel, attention_names.size()>>().at(family);
}

/// What holds for all families.
struct AttentionRatios {
  double backward_cost = 2.5;  ///< The backward pass has five products, where the forward one has two.
  double flash2_cost = 1;
};

auto& attention_ratios(auto& system) { return system.kernel_figures.template get<AttentionRatios>(); }

constexpr size_t first_latent_family = 4;
constexpr int64_t tile_rows = 128;
constexpr int64_t least_rows = 64;
/// A decode kernel splits a sequence's keys across idle SMs, down to this many keys per split.
constexpr double least_keys_a_split = 256;
/// The logarithm of a sum that has no terms. Its exponential is 0.
constexpr double log_of_nothing = -1e4;

double dot(const double* left, const double* right, int64_t count) {
  return std::inner_product(left, left + count, right, 0.0);
}

void add_times(double* sum, double factor, const double* terms, int64_t count) {
  for (int64_t index = 0; index < count; ++index) sum[index] += factor * terms[index];
}

/// `query` counts over all sequences and heads, in the order of the elements.
void add_query(const AttentionShape& shape, const std::vector<Doubles>& operands, int64_t query,
               std::vector<Doubles>& results) {
  const bool is_backward = operands.size() > 3;
  const bool knows_all_keys = operands.size() > 4;
  const int64_t token = query / shape.heads;
  const Range seen = shape.keys_seen_by(token % shape.queries);
  if (seen.empty()) return;
  const auto key_at = [&](int64_t index) {
    return (token / shape.queries * shape.keys + seen.begin + index) * shape.key_heads +
           query % shape.heads / (shape.heads / shape.key_heads);
  };
  const int64_t width = shape.width;
  const int64_t value_width = shape.value_width;
  const double scale = 1 / std::sqrt(static_cast<double>(width));
  Doubles weights(seen.size());
  for (int64_t index = 0; index < seen.size(); ++index)
    weights[index] = scale * dot(&operands[0][query * width], &operands[1][key_at(index) * width], width);
  const double largest = std::ranges::max(weights);
  double total = 0;
  for (const double weight : weights) total += std::exp(weight - largest);
  const double log_sum = knows_all_keys ? operands[5][query] : largest + std::log(total);
  Doubles out(value_width);
  for (int64_t index = 0; index < seen.size(); ++index) {
    weights[index] = std::exp(weights[index] - log_sum);
    add_times(out.data(), weights[index], &operands[2][key_at(index) * value_width], value_width);
  }
  if (!is_backward) {
    if (results.size() > 1) results[1][query] = log_sum;
    return add_times(&results[0][query * value_width], 1, out.data(), value_width);
  }

  const double* gradient = &operands[3][query * value_width];
  const double mean = dot(gradient, knows_all_keys ? &operands[4][query * value_width] : out.data(), value_width);
  for (int64_t index = 0; index < seen.size(); ++index) {
    const int64_t key = key_at(index);
    const double score_gradient =
        scale * weights[index] * (dot(gradient, &operands[2][key * value_width], value_width) - mean);
    add_times(&results[0][query * width], score_gradient, &operands[1][key * width], width);
    add_times(&results[1][key * width], score_gradient, &operands[0][query * width], width);
    add_times(&results[2][key * value_width], weights[index], gradient, value_width);
  }
}

/// The sum of 1, 2, ... up to `last`.
double triangle(int64_t last) { return last > 0 ? real(last) * real(last + 1) / 2 : 0; }

/// Every score passes through memory, masked or not. The products cost what the library's do.
KernelCost unfused_cost(const System& system, const AttentionCall& call) {
  const AttentionShape& shape = call.shape;
  const int64_t rows = shape.batch * shape.heads * shape.queries;
  const auto product = [&](int64_t columns, int64_t depth) {
    return modelled_gemm_cost(system, {rows, columns, depth}, {call.dtype, call.dtype}).total();
  };
  const Seconds products = product(shape.keys, shape.width) + product(shape.value_width, shape.keys);
  // The softmax reads and writes each score, and backwards also reads its result. Dropout has a byte of mask besides.
  const double bytes = real(rows) * real(shape.keys) * ((call.is_backward ? 5 : 4) * size_of(call.dtype) + 1);
  KernelCost cost = streaming_cost(system, bytes);
  cost.busy += (call.is_backward ? 2 : 1) * products + cost.startup;
  return cost;
}

}  // namespace

Range AttentionShape::keys_seen_by(int64_t query) const {
  if (!causal) return {0, keys};
  const int64_t end = keys - queries + query + 1 + lead;
  return {window > 0 ? std::clamp<int64_t>(end - window, 0, keys) : 0, std::min(end, keys)};
}

double AttentionShape::pairs() const {
  if (!causal) return real(queries) * real(keys);
  // The keys up to a bound that grows by one with each query, and is `last` for the last one.
  const auto up_to = [&](int64_t last) {
    return triangle(last) - triangle(last - queries) - (triangle(last - keys) - triangle(last - keys - queries));
  };
  return up_to(keys + lead) - (window > 0 ? up_to(keys + lead - window) : 0);
}

double AttentionShape::sparse_pairs(int64_t most) const {
  const int64_t stride = sparse.value().tokens_a_key;
  const auto up_to = [&](int64_t last) { return triangle(last) - (most > 0 ? triangle(last - most * stride) : 0); };
  return (up_to(keys) - up_to(keys - queries)) / real(stride);
}

double AttentionShape::flops() const {
  const double a_pair = 2 * real(batch) * real(heads * (width + value_width));
  if (!sparse) return pairs() * a_pair;
  return ((window > 0 ? pairs() : 0) + sparse_pairs(sparse->top_k)) * a_pair +
         2 * real(batch) * sparse_pairs(0) * real(sparse->index_heads * sparse->index_width);
}

KernelOperands operands_of(const Attention& attention) {
  const auto& [shape, queries, keys, values, out, gradients, log_sums, result, may_widen] = attention;
  if (attention.is_block()) {
    if (gradients.empty()) return {{queries, keys, values}, {out, log_sums}};
    return {{queries, keys, values, out, result, log_sums}, gradients};
  }
  if (gradients.empty()) return {{queries, keys, values}, {out}};
  return {{queries, keys, values, out}, gradients};
}

const char* shape_fault(const Attention& attention) {
  const AttentionShape& shape = attention.shape;
  const auto is = [&](const Region& region, int64_t positions, int64_t columns) {
    return region.rows.size() == shape.batch * positions && region.columns.size() == columns;
  };
  const bool fits = shape.key_heads > 0 && shape.heads % shape.key_heads == 0 &&
                    (!shape.causal || shape.queries <= shape.keys + shape.lead) &&
                    is(attention.queries, shape.queries, shape.heads * shape.width) &&
                    is(attention.keys, shape.keys, shape.key_heads * shape.width) &&
                    is(attention.values, shape.keys, shape.key_heads * shape.value_width) &&
                    is(attention.out, shape.queries, shape.heads * shape.value_width);
  if (!fits) return "attends with shapes that do not fit";
  const std::array inputs{attention.queries, attention.keys, attention.values};
  return attention.gradients.empty() || std::ranges::equal(attention.gradients, inputs, same_shape)
             ? nullptr
             : "has gradients of other shapes than its inputs";
}

std::vector<Doubles> plain_attention(const AttentionShape& shape, const std::vector<Doubles>& operands, bool is_block) {
  const int64_t queries = shape.batch * shape.queries * shape.heads;
  std::vector<Doubles> results{Doubles(queries * shape.value_width)};
  if (is_block) results.emplace_back(queries, log_of_nothing);
  if (operands.size() > 3)
    results = {Doubles(operands[0].size()), Doubles(operands[1].size()), Doubles(operands[2].size())};
  for (int64_t query = 0; query < queries; ++query) add_query(shape, operands, query, results);
  return results;
}

std::vector<Promise> results_of(const Attention& attention, int rank) {
  const AttentionShape& shape = attention.shape;
  auto [read, written] = operands_of(attention);
  // These parameters and the regions together determine the whole shape.
  std::vector parameters{real(shape.batch), real(shape.heads), real(shape.window), real(shape.lead),
                         shape.causal ? 1.0 : 0.0};
  return results_of(attention_function,
                    {std::move(read), std::move(written), std::move(parameters),
                     [shape, is_block = attention.is_block()](const std::vector<Doubles>& operands) {
                       return plain_attention(shape, operands, is_block);
                     }},
                    rank);
}

void run_on(Symbols& symbols, const Attention& attention) {
  for (const Promise& result : results_of(attention, symbols.rank()))
    symbols.apply(result, operands_of(attention).read);
}

void Attention::add_figures(FigureTable& table) {
  for (size_t at = 0; at < attention_names.size(); ++at) {
    const std::string prefix = attention_key(at) + ".";
    const auto field = [=](auto AttentionModel::*member) {
      return [=](auto& system) { return &(attention_figures(system, at).*member); };
    };
    table.add(prefix + "startup", any_time(), field(&AttentionModel::startup), "of its kernels together");
    table.add(prefix + "efficiency", any_share(), field(&AttentionModel::efficiency),
              "share of the peak in its two products");
    table.add(prefix + "score_cost", number_in(0, 1e5), field(&AttentionModel::score_cost),
              "bf16 FLOPs in the time that the softmax takes for a score");
    table.add(prefix + "memory_efficiency", any_share(), field(&AttentionModel::memory_efficiency),
              "share of the memory bandwidth");
    table.add(prefix + "input_passes", number_in(0, 100), field(&AttentionModel::input_passes),
              "further passes over the new tokens, to store or convert them");
    table.add(prefix + "tile_latency", any_time(), field(&AttentionModel::tile_latency),
              "to start and end a tile of 128 queries");
    table.add(prefix + "blend", number_in(1, 32), field(&AttentionModel::blend),
              "p of the p-norm of compute, memory and one tile's time");
  }
  table.add(
      "attention.backward_cost", number_in(1, 10), [](auto& system) { return &attention_ratios(system).backward_cost; },
      "the backward pass's time over the forward pass's");
  table.add(
      "attention.flash2_cost", number_in(1, 100), [](auto& system) { return &attention_ratios(system).flash2_cost; },
      "the time for a score of a kernel like FlashAttention-2, over the best kernel's");
  for (const char* key : {"attention.backward_cost", "attention.flash2_cost"}) table.mark_ratios(key);
}

std::vector<FreeFigure> attention_figures_to_fit(size_t family) {
  const std::string prefix = attention_key(family) + ".";
  return {{prefix + "startup", nanosecond, millisecond},
          {prefix + "efficiency", 0.01, 1},
          {prefix + "score_cost", 1, 1e4},
          {prefix + "memory_efficiency", 0.01, 1},
          {prefix + "input_passes", 0.01, 10},
          {prefix + "tile_latency", nanosecond, millisecond},
          {prefix + "blend", 1, 32, design_freedom}};
}

size_t AttentionCall::family() const {
  const size_t narrow = size_of(key_dtype) <= 1 ? 1 : 0;
  return shape.latent ? first_latent_family + narrow : (shape.decodes() ? 1 : 0) + 2 * narrow;
}

std::array<double, 3> AttentionCall::point() const {
  const double keys = real(std::max<int64_t>(shape.keys_seen_by(shape.queries - 1).size(), 1));
  if (shape.latent) return {real(shape.batch), keys, real(shape.heads) * real(shape.queries)};
  return {real(shape.batch) * real(shape.decodes() ? shape.key_heads : shape.heads), keys,
          real(shape.width + shape.value_width) / 2};
}

std::string attention_key(size_t family) { return std::string("attention.") + attention_names.at(family); }

KernelCost attention_cost(const System& system, const AttentionCall& call) {
  const AttentionShape& shape = call.shape;
  if (shape.batch * shape.queries * shape.heads == 0) return {};
  if (shape.kernel == AttentionKernel::unfused) return unfused_cost(system, call);
  const Device& device = system.device;
  const AttentionRatios& ratios = attention_ratios(system);
  if (shape.sparse) return sparse_attention_cost(system, call, call.is_backward ? ratios.backward_cost : 1);
  // Latent attention has so many heads on one key that a prefill's figures can stand in for its own.
  const bool has_figures = !shape.latent || system.basis.contains(attention_key(call.family()) + ".efficiency");
  const AttentionModel& model = attention_figures(system, has_figures ? call.family() : 0);
  const double peak = device.peak(call.dtype) > 0 ? device.peak(call.dtype) : device.flops;
  const double widths = real(shape.width + shape.value_width);
  const double seconds_per_score = (2 * widths / (peak * model.efficiency) + model.score_cost / device.flops) /
                                   power_budget(device).clock() *
                                   (shape.kernel == AttentionKernel::flash2 ? ratios.flash2_cost : 1);

  // The queries of all heads of one key head are the rows of its tiles. Tiles on the diagonal are computed whole.
  const int64_t rows = shape.queries * (shape.heads / shape.key_heads);
  const double problems = real(shape.batch) * real(shape.key_heads);
  const double tiles = problems * real(divide_up(rows, tile_rows));
  const double paid_rows = real(device.tiles ? divide_up(rows, least_rows) * least_rows : rows);
  const double diagonal = device.tiles && shape.causal ? real(std::min(shape.queries, tile_rows)) / 2 : 0;
  const double paid_keys =
      std::max(shape.pairs() / real(shape.queries) + diagonal, real(device.tiles ? least_rows : 1));
  const Seconds compute =
      Seconds(problems * paid_rows * paid_keys * seconds_per_score) + model.tile_latency * tiles / device.sms;

  const double seen = real(shape.keys_seen_by(shape.queries - 1).size());
  const double splits =
      !shape.decodes() ? 1 : std::clamp(device.sms / tiles, 1.0, std::max(seen / least_keys_a_split, 1.0));
  const Seconds one_tile(
      device.tiles ? seen / splits * std::min(paid_rows, real(tile_rows)) * seconds_per_score * device.sms : 0);

  const double key_row = real(shape.key_heads) * (shape.latent ? real(shape.width) : widths);
  const double new_tokens = real(shape.batch) * real(shape.queries);
  const double bytes =
      real(shape.batch) * real(shape.keys - shape.keys_seen_by(0).begin) * key_row * size_of(call.key_dtype) +
      new_tokens * 2 * (real(shape.heads) * widths + model.input_passes * (real(shape.heads * shape.width) + key_row));
  const Seconds memory(bytes / (device.memory_bandwidth * model.memory_efficiency));

  const Seconds longest = std::max({compute, one_tile, memory});
  const double learned = system.correction(attention_key(call.family()), call.point());
  const Seconds busy =
      std::max(blended({compute, one_tile, memory}, model.blend) * learned, Seconds(shape.flops() / peak)) *
      (call.is_backward ? ratios.backward_cost : 1);
  return {.startup = model.startup * learned,
          .busy = busy,
          .sms = real(device.sms),
          .memory_bytes = std::min(bytes, busy.count() * device.memory_rate()),
          .bound = longest == compute  ? Bound::compute
                   : longest == memory ? Bound::memory
                                       : Bound::latency};
}

KernelCost cost_of(const Attention& attention, const KernelContext& context) {
  AttentionCall call{attention.shape, context.dtype_of(attention.queries), context.dtype_of(attention.keys),
                     !attention.gradients.empty()};
  const KernelCost own = attention_cost(context.system, call);
  if (!attention.may_widen || size_of(call.key_dtype) >= size_of(call.dtype)) return own;
  call.key_dtype = call.dtype;
  return std::ranges::min({own, attention_cost(context.system, call)}, {}, &KernelCost::total);
}

}  // namespace fusesim
