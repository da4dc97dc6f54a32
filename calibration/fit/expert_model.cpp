#include <fmt/core.h>

#include "fusesim/calibration/fit/model_fit.hpp"

namespace fusesim {
namespace {

constexpr size_t most_expert_rows = 1200;

/// The kernels of a program for one device, which run one after another.
struct Kernels {
  std::vector<std::pair<GroupedShape, GemmTypes>> grouped;
  std::vector<double> traffic;  ///< Of each of the others.

  explicit Kernels(const Query& query) {
    const Program program = make_schedule(query, query.op->schedules.front()).program(0, false);
    for (const Task& task : program.tasks) {
      if (const auto* gemm = std::get_if<Gemm>(&task.work)) {
        grouped.emplace_back(grouped_shape(*gemm), GemmTypes{query.dtype, query.out_dtype});
      } else if (task.launched) {
        traffic.push_back(traffic_of(task, program.buffers));
      }
    }
  }

  Seconds time(const System& system) const {
    Seconds total{};
    for (const auto& [shape, types] : grouped) total += grouped_gemm_cost(system, shape, types).total();
    for (const double bytes : traffic) total += streaming_cost(system, bytes).total();
    return total;
  }
};

void fit(System& system, const Observations& observations, const std::string& prefix) {
  const Observations rows = sample_of(observations, most_expert_rows);
  std::map<const Query*, Kernels> kernels;
  for (const Observation* row : rows) kernels.try_emplace(&row->query, row->query);
  fit_times(system,
            {{prefix + "startup", nanosecond, millisecond},
             {prefix + "efficiency", 0.05, 2},
             {prefix + "memory_efficiency", 0.05, 2},
             {prefix + "padding", 0.01, 4},
             {prefix + "tile_latency", nanosecond, millisecond},
             {prefix + "step_latency", nanosecond, millisecond},
             {prefix + "blend", 1, 16, of_the_design}},
            rows, [&](const System& trial, const Query& query) { return kernels.at(&query).time(trial); });
}

/// A layer's two GEMMs are of one model, and so are all its splits over ranks.
std::vector<int64_t> model_of(const Observation& row) {
  const auto& sizes = row.query.sizes;
  if (sizes.contains("hidden")) return {sizes.at("hidden"), sizes.at("experts"), sizes.at("top-k")};
  // Mostly the hidden size, which is a side of both.
  return {std::max(sizes.at("n"), sizes.at("k"))};
}

Locus locate(const Observation& row, DType family) {
  const auto& sizes = row.query.sizes;
  const bool is_layer = sizes.contains("hidden");
  return {fmt::format("{} {}", row.query.op->name, name_of(family)),
          is_layer ? fmt::format("{} of {} experts, {} x {}", sizes.at("top-k"), sizes.at("experts"),
                                 sizes.at("hidden"), sizes.at("ffn"))
                   : fmt::format("{} experts, N {} x K {}", sizes.at("experts"), sizes.at("n"), sizes.at("k")),
          static_cast<double>(sizes.at(is_layer ? "tokens" : "m"))};
}

}  // namespace

Model expert_model(DType family, ExpertKernel kernel) {
  constexpr double outlier_factor = 4;
  return {.name = (kernel == ExpertKernel::engine ? "engine's experts " : "experts ") + name_of(family),
          .splits = {{"model shapes", model_of}},
          .fit = [=](System& system, const Observations& rows) { fit(system, rows, grouped_prefix(kernel, family)); },
          .compare =
              [](const System& system, const Observation& row) {
                return Comparison{row.source, Kernels(row.query).time(system), row.time};
              },
          .locate = [family](const Observation& row) { return locate(row, family); },
          .size_name = "tokens",
          .outlier_factor = outlier_factor};
}

}  // namespace fusesim
