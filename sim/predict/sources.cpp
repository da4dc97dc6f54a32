#include "fusesim/sim/predict/sources.hpp"

#include <algorithm>
#include <cmath>

namespace fusesim {

double widening_by_sources(const System& system, const Coverage& point) {
  std::vector<std::string_view> schedule_sources;
  std::vector<std::string_view> device_sources;
  std::vector<std::string_view> placement_sources;
  const bool is_across_nodes = crosses_nodes(point);
  for (const Coverage& measured : system.coverage) {
    if (measured.sources.empty()) continue;
    const auto count_in = [&](std::vector<std::string_view>& sources, bool covers) {
      for (const std::string& source : measured.sources) {
        if (covers && std::ranges::find(sources, source) == sources.end()) sources.emplace_back(source);
      }
    };
    count_in(schedule_sources, measured.op == point.op && measured.schedule == point.schedule);
    count_in(device_sources, measured.system == point.system || measured.system == system.calibrated_from);
    count_in(placement_sources, crosses_nodes(measured) == is_across_nodes);
  }
  // The schedule, the device and the placement each add an unknown offset, whose variance falls with more sources.
  double variance = 1;
  for (const size_t count : {schedule_sources.size(), device_sources.size(), placement_sources.size()})
    variance += 1 / static_cast<double>(1 + count);
  return std::sqrt(variance);
}

}  // namespace fusesim
