#include "fusesim/models/kernel_kinds/sparse_attention.hpp"

#include <algorithm>
#include <cmath>

#include "fusesim/models/hardware/figure.hpp"

namespace fusesim {
namespace {

/// The first four of attention_names: by phase, and by whether the keys have 8 bits.
constexpr size_t sparse_families = 4;

struct SparseModel {
  Seconds startup{};
  double efficiency = 1;
  double least_heads = 1;
  double padding = 0;
  double gather_efficiency = 1;
  Seconds key_latency{};
  double index_efficiency = 1;
  double score_passes = 0;
  double query_passes = 0;
  double index_passes = 0;
};

auto& sparse_figures(auto& system, size_t family) {
  return system.kernel_figures.template get<std::array<SparseModel, sparse_families>>().at(family);
}

size_t sparse_family(const AttentionCall& call) {
  return (call.shape.decodes() ? 1 : 0) + (size_of(call.key_dtype) <= 1 ? 2 : 0);
}

std::string sparse_key(size_t family) { return std::string("sparse_attention.") + attention_names.at(family); }

/// With no indexer, neighbouring queries read the same keys, as they do in a window.
KernelCost compressed_attention_cost(const System& system, AttentionCall call) {
  AttentionShape& shape = call.shape;
  const double mean_keys = shape.sparse_pairs(0) / real(shape.queries);
  shape.window += std::max<int64_t>(std::llround(mean_keys), 1);
  shape.sparse.reset();
  return attention_cost(system, call);
}

}  // namespace

std::string sparse_attention_key(const AttentionCall& call) { return sparse_key(sparse_family(call)); }

void add_sparse_attention_figures(FigureTable& table) {
  for (size_t at = 0; at < sparse_families; ++at) {
    const std::string prefix = sparse_key(at) + ".";
    const auto field = [=](auto SparseModel::*member) {
      return [=](auto& system) { return &(sparse_figures(system, at).*member); };
    };
    table.add(prefix + "startup", any_time(), field(&SparseModel::startup),
              "of its kernels and the indexer's together");
    table.add(prefix + "efficiency", any_share(), field(&SparseModel::efficiency),
              "share of the peak in its two products");
    table.add(prefix + "least_heads", number_in(1, 1024), field(&SparseModel::least_heads),
              "fewer heads cost as much as so many");
    table.add(prefix + "padding", number_in(0, 1), field(&SparseModel::padding),
              "share that is paid of the top-k slots which a short context leaves empty");
    table.add(prefix + "gather_efficiency", any_share(), field(&SparseModel::gather_efficiency),
              "share of the memory bandwidth at which it gathers keys");
    table.add(prefix + "key_latency", any_time(), field(&SparseModel::key_latency),
              "the least that one query takes for a key");
    table.add(prefix + "index_efficiency", any_share(), field(&SparseModel::index_efficiency),
              "share of the 8-bit peak in the indexer");
    table.add(prefix + "score_passes", number_in(0, 1000), field(&SparseModel::score_passes),
              "passes over the indexer's scores, to find the best");
    table.add(prefix + "query_passes", number_in(0, 1000), field(&SparseModel::query_passes),
              "passes over the queries, to join, pad and convert them");
    table.add(prefix + "index_passes", number_in(0, 1000), field(&SparseModel::index_passes),
              "the same for the indexer's queries");
  }
}

std::vector<FreeFigure> sparse_attention_figures_to_fit(const AttentionCall& call) {
  const std::string prefix = sparse_attention_key(call) + ".";
  return {{prefix + "startup", nanosecond, millisecond / 5},
          {prefix + "efficiency", 0.01, 1},
          {prefix + "least_heads", 1, 128},
          {prefix + "padding", 0.001, 1},
          {prefix + "gather_efficiency", 0.01, 1},
          {prefix + "key_latency", nanosecond / 100, millisecond},
          {prefix + "index_efficiency", 0.01, 1},
          {prefix + "score_passes", 0.1, 100},
          {prefix + "query_passes", 0.1, 100},
          {prefix + "index_passes", 0.1, 300}};
}

KernelCost sparse_attention_cost(const System& system, const AttentionCall& call, double passes) {
  const AttentionShape& shape = call.shape;
  const Sparsity sparse = shape.sparse.value();
  if (sparse.top_k == 0) return compressed_attention_cost(system, call);
  const Device& device = system.device;
  const SparseModel& model = sparse_figures(system, sparse_family(call));
  const auto streamed = [&](double bytes) { return Seconds(bytes / device.memory_rate()); };
  const double sequences = real(shape.batch);

  // The indexer's keys have 8 bits, and its scores 32. Every rank runs all of its heads.
  const double scores = sequences * shape.sparse_pairs(0);
  const double index_row = real(sparse.index_heads * sparse.index_width);
  const double index_peak = std::max(device.peak(DType::fp8), device.flops);
  const double index_bytes = sequences * real(shape.keys / sparse.tokens_a_key) * real(sparse.index_width);
  const Seconds indexing =
      std::max(Seconds(2 * scores * index_row / (index_peak * model.index_efficiency)), streamed(index_bytes)) +
      streamed(4 * scores * model.score_passes);

  // A tile is the heads of one query. The keys of a long prompt's queries come mostly from the cache.
  const double pairs =
      std::lerp(shape.sparse_pairs(sparse.top_k), real(shape.queries) * real(sparse.top_k), model.padding) +
      (shape.window > 0 ? shape.pairs() : 0);
  const double heads = std::max(real(shape.heads), model.least_heads);
  const Seconds compute(2 * sequences * pairs * heads * real(shape.width + shape.value_width) /
                        (device.flops * model.efficiency));
  const double key_bytes = sequences * std::min(pairs, real(shape.keys)) * real(shape.width) * size_of(call.key_dtype);
  const Seconds gathering = streamed(key_bytes / model.gather_efficiency);
  const Seconds attending = std::max({compute, gathering, model.key_latency * pairs / real(shape.queries)});

  const double query_bytes = 2 * sequences * real(shape.queries) *
                             (model.query_passes * real(shape.heads * shape.width) + model.index_passes * index_row);
  return {.busy = passes * (model.startup + indexing + attending + streamed(query_bytes)),
          .sms = real(device.sms),
          .memory_bytes = index_bytes + key_bytes + query_bytes,
          .bound = compute > gathering ? Bound::compute : Bound::memory};
}

}  // namespace fusesim
