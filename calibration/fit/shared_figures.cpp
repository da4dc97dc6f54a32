#include "fusesim/calibration/fit/shared_figures.hpp"

#include "fusesim/models/system/figures.hpp"

namespace fusesim {

std::vector<Split> splits_for(FusedRows whose) {
  constexpr size_t most_source_folds = 16;
  const auto shape_of = [](const Observation& row) {
    std::vector<int64_t> shape{row.query.placement.ranks};
    for (const auto& [name, size] : row.query.sizes) shape.push_back(size);
    return shape;
  };
  const auto source_of = [](const Observation& row) {
    return std::vector<int64_t>(row.source.begin(), row.source.end());
  };
  const Split by_source{sources_split, source_of, most_source_folds};
  if (whose.have_many_sources) return {by_source};
  return {{"shapes", shape_of}, by_source};
}

void copy_figures(const std::vector<FreeFigure>& figures, const System& from, System& to) {
  for (const FreeFigure& each : figures) {
    const Figure& figure = find_figure(each.key);
    figure.set(to, figure.get(from));
  }
}

Observation with_figures(Observation row, const std::vector<FreeFigure>& figures, const System& fitted,
                         std::vector<KernelAnchor> anchors) {
  auto system = std::make_shared<System>(*row.query.plain_system);
  copy_figures(figures, fitted, *system);
  system->kernel_anchors = std::move(anchors);
  row.query.plain_system = std::move(system);
  row.query = with_settings(row.query, row.query.settings);
  return row;
}

}  // namespace fusesim
