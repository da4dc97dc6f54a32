#include "fusesim/sim/predict/sources.hpp"

#include <cmath>

namespace fusesim {

double widening_by_sources(const System& system, const Coverage& point) {
  std::set<std::string> schedule_sources;
  std::set<std::string> device_sources;
  std::set<std::string> placement_sources;
  for (const Coverage& measured : system.coverage) {
    const auto count_in = [&](std::set<std::string>& sources, bool covers) {
      if (covers) sources.insert(measured.sources.begin(), measured.sources.end());
    };
    count_in(schedule_sources, measured.op == point.op && measured.schedule == point.schedule);
    count_in(device_sources, measured.system == point.system || measured.system == system.calibrated_from);
    count_in(placement_sources, crosses_nodes(measured) == crosses_nodes(point));
  }
  // The schedule, the device and the placement each add an unknown offset, whose variance falls with more sources.
  double variance = 1;
  for (const size_t count : {schedule_sources.size(), device_sources.size(), placement_sources.size()})
    variance += 1 / static_cast<double>(1 + count);
  return std::sqrt(variance);
}

}  // namespace fusesim
