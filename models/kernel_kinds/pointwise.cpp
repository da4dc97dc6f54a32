#include "fusesim/models/kernel_kinds/pointwise.hpp"

#include <fmt/core.h>

namespace fusesim {
namespace {

struct PointwiseModel {
  double efficiency = 1;
  double row_passes = 0;
};

auto& pointwise_figures(auto& system, size_t kind) {
  return system.kernel_figures.template get<std::array<PointwiseModel, pointwise_names.size()>>().at(kind);
}

}  // namespace

void add_pointwise_figures(FigureTable& table) {
  for (size_t at = 0; at < pointwise_names.size(); ++at) {
    const std::string prefix = fmt::format("pointwise.{}.", pointwise_names.at(at));
    const auto field = [=](auto PointwiseModel::*member) {
      return [=](auto& system) { return &(pointwise_figures(system, at).*member); };
    };
    table.add(prefix + "efficiency", number_in(1e-3, 10), field(&PointwiseModel::efficiency),
              "its speed over a plain copy's");
    table.add(prefix + "row_passes", number_in(0, 100), field(&PointwiseModel::row_passes),
              "what a token takes, in passes of one SM over its bytes");
    table.mark_ratios(prefix);
  }
}

std::vector<FreeFigure> pointwise_figures_to_fit() {
  std::vector<FreeFigure> figures;
  for (const char* kind : pointwise_names) {
    figures.push_back({fmt::format("pointwise.{}.efficiency", kind), 0.01, 2});
    figures.push_back({fmt::format("pointwise.{}.row_passes", kind), 0.01, 100});
  }
  return figures;
}

KernelCost pointwise_cost(const System& system, Pointwise kind, double bytes, int64_t rows) {
  const PointwiseModel& model = pointwise_figures(system, static_cast<size_t>(kind));
  KernelCost cost = streaming_cost(system, bytes);
  cost.busy /= model.efficiency;
  if (rows > 0) cost.busy += Seconds(model.row_passes * bytes / real(rows) / system.device.row_rate());
  cost.memory_bytes = std::min(cost.memory_bytes, cost.busy.count() * system.device.memory_rate());
  return cost;
}

}  // namespace fusesim
