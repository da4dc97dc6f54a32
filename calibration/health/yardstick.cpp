#include "fusesim/calibration/health/yardstick.hpp"

#include <fmt/core.h>

#include "fusesim/models/system/devices.hpp"

namespace fusesim {

bool Yardstick::describes(const MeasurementFile& file) const {
  return file.hardware.empty() || system.exact || system_of_device(file.hardware).has_value();
}

std::string Yardstick::link_name() const {
  if (system.link.topology == Topology::pcie) return "PCIe";
  if (system.device.ascend) return "HCCS";
  return system.device.is_amd() ? "xGMI" : "NVLink";
}

std::string Yardstick::host_path_hint(double bandwidth) const {
  constexpr double pcie_5 = 64e9;
  if (system.link.topology == Topology::pcie || bandwidth > std::min(pcie_5, system.link.bandwidth / 5)) return "";
  return " That is the rate of the wrong transport, PCIe or shared memory: check NCCL_P2P_DISABLE and peer access.";
}

std::string rate_text(double bytes_per_second) {
  return fmt::format("{:.{}f} GB/s", bytes_per_second / 1e9, bytes_per_second < 99.95e9 ? 1 : 0);
}

}  // namespace fusesim
