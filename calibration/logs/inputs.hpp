#pragma once

#include "fusesim/calibration/logs/measurements.hpp"

namespace fusesim {

/// Facts that the user gives for logs that do not state them.
struct LogHints {
  std::optional<Collective> collective;
  std::optional<int> ranks;
  std::optional<int> ranks_per_node;
};

/// Reads the hints from the options --op, --ranks and --ranks-per-node.
LogHints parse_log_hints(const Flags& options);

/// Reads a file in any format of docs/calibration.md, which it detects from the content. An error gives the file, the
/// line and the cause. A file that holds nothing is an error too.
MeasurementFile read_measurements(const std::string& path, const LogHints& hints = {});

/// Whether read_measurements would read the file, given enough hints.
bool holds_measurements(const std::string& path);

/// Passes each file, and all files below each folder, to `take`. An error in a file that the user named ends the
/// reading. Returns the errors in files that were found in folders, and a line for each duplicate file.
std::vector<std::string> read_inputs(const std::vector<std::string>& paths, const LogHints& hints,
                                     const std::function<void(MeasurementFile)>& take,
                                     const std::function<bool(const std::string& path)>& is_read_elsewhere = {});

}  // namespace fusesim
