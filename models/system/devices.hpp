#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fusesim {

/// A system, and the KEY=VALUE words in which a device differs from that system's.
struct DeviceSystem {
  std::string system;
  std::vector<std::string> settings;

  bool operator==(const DeviceSystem&) const = default;
};

/// The system for a device as its driver names it, such as "NVIDIA A100-SXM4-40GB". Some names omit the memory size;
/// `memory_bytes` is 0 if that is unknown too. Returns nothing for a board that no system describes, such as an H100 on
/// PCIe or a MIG slice.
std::optional<DeviceSystem> system_of_device(std::string_view name, double memory_bytes = 0);

/// The name, followed by the memory size if only the size identifies the board: "NVIDIA A100-PG509-200 39GB".
std::string name_with_memory(const std::string& name, double memory_bytes);

}  // namespace fusesim
