#pragma once

#include "fusesim/calibration/logs/measurements.hpp"

namespace fusesim {

/// Like nodes agree to 1%, and versions of NCCL to 12%. A node is slow from this many times another's time.
inline constexpr double slower_than_a_peer = 1.2;
/// A fabric is slow at this share of the base's rate, or less. Libraries and tuning move it by less.
inline constexpr double slow_share = 0.65;

/// The system that a healthy cluster would match.
struct Yardstick {
  System system;
  bool states_network = false;  ///< Whether the user gave the network's rate, which is otherwise only the usual one.

  /// A CPU's built-in system is a rough guess.
  bool is_usable() const { return system.device.tiles || system.exact; }
  /// False if the file names a device that no built-in system has, since the base is then only the nearest.
  bool describes(const MeasurementFile& file) const;
  /// "NVLink", "xGMI" and the like.
  std::string link_name() const;
  /// Words to add if only a path through the host gives the link's `bandwidth`; otherwise "".
  std::string host_path_hint(double bandwidth) const;
};

std::string rate_text(double bytes_per_second);

}  // namespace fusesim
