#include <fmt/core.h>

#include <cmath>

#include "fusesim/calibration/fit/correction_fit.hpp"
#include "fusesim/calibration/fit/model_fit.hpp"

namespace fusesim {
namespace {

constexpr size_t most_layer_rows = 1500;
constexpr double outlier_factor = 4;

Seconds attention_time(const System& system, const Query& query) {
  return attention_cost(system, attention_of(query)).total();
}

void fit_attention(System& system, const Observations& rows, size_t family) {
  const std::string prefix = attention_key(family) + ".";
  fit_times(system,
            {{prefix + "startup", nanosecond, millisecond},
             {prefix + "efficiency", 0.01, 1},
             {prefix + "score_cost", 1, 1e4},
             {prefix + "memory_efficiency", 0.01, 1},
             {prefix + "input_passes", 0.01, 10},
             {prefix + "tile_latency", nanosecond, millisecond},
             {prefix + "blend", 1, 32, of_the_design}},
            sample_of(rows, most_layer_rows), attention_time);
  std::vector<Miss> misses;
  for (const Observation* row : rows) {
    // Knots at powers of two keep the table small.
    Miss& miss = misses.emplace_back(Miss{{}, std::log(row->time / attention_time(system, row->query))});
    for (const double size : attention_of(row->query).point())
      miss.point.push_back(miss.point.size() < 2 ? std::exp2(std::round(std::log2(size))) : size);
  }
  refine_correction(system, attention_key(family), misses, std::array{0.3, 0.3, 0.3});
}

Seconds pointwise_time(const System& system, const Query& query) {
  const int64_t tokens = query.sizes.at("tokens");
  const double passes = query.pointwise == Pointwise::activation ? 3 : 2;
  return pointwise_cost(system, query.pointwise,
                        passes * static_cast<double>(tokens * query.sizes.at("hidden")) * size_of(query.dtype), tokens)
      .total();
}

void fit_pointwise(System& system, const Observations& rows) {
  std::vector<FreeFigure> figures;
  for (const char* kind : pointwise_names) {
    figures.push_back({fmt::format("pointwise.{}.efficiency", kind), 0.01, 2});
    figures.push_back({fmt::format("pointwise.{}.row_passes", kind), 0.01, 100});
  }
  fit_times(system, figures, sample_of(rows, most_layer_rows), pointwise_time);
}

}  // namespace

AttentionCall attention_of(const Query& query) { return {query.attention, query.dtype, query.key_dtype}; }

Model attention_model(size_t family) {
  const std::string name = fmt::format("attention {}", attention_names.at(family));
  return {.name = name,
          .splits = {{"head configurations",
                      [](const Observation& row) {
                        const AttentionShape& shape = row.query.attention;
                        return std::vector{shape.heads, shape.key_heads, shape.width};
                      }}},
          .fit = [family](System& system, const Observations& rows) { fit_attention(system, rows, family); },
          .compare =
              [](const System& system, const Observation& row) {
                return Comparison{row.source, attention_time(system, row.query), row.time};
              },
          .locate =
              [name](const Observation& row) {
                const AttentionShape& shape = row.query.attention;
                return Locus{name,
                             fmt::format("{} x {} / {} heads of {}, window {}", shape.batch, shape.heads,
                                         shape.key_heads, shape.width, shape.window),
                             static_cast<double>(shape.keys)};
              },
          .size_name = "keys",
          .outlier_factor = outlier_factor};
}

Model pointwise_model() {
  return {
      .name = "norms and activations",
      .splits = {{"token counts", [](const Observation& row) { return std::vector{row.query.sizes.at("tokens")}; }}},
      .fit = fit_pointwise,
      .compare =
          [](const System& system, const Observation& row) {
            return Comparison{row.source, pointwise_time(system, row.query), row.time};
          },
      .locate =
          [](const Observation& row) {
            return Locus{pointwise_names.at(static_cast<size_t>(row.query.pointwise)),
                         fmt::format("{} wide", row.query.sizes.at("hidden")),
                         static_cast<double>(row.query.sizes.at("tokens"))};
          },
      .size_name = "tokens",
      .outlier_factor = outlier_factor};
}

}  // namespace fusesim
