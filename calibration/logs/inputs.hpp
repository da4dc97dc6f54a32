#pragma once

#include "fusesim/calibration/logs/measurements.hpp"

namespace fusesim {

/// What the user says of logs that do not say it themselves.
struct LogHints {
  std::optional<Collective> collective;
  std::optional<int> ranks;
  std::optional<int> ranks_per_node;
};

/// From the options --op, --ranks and --ranks-per-node.
LogHints parse_log_hints(const Flags& options);

/// A file of any format in docs/calibration.md, known by its content. Fails with the file, the line and the cause; also
/// if it holds nothing.
MeasurementFile read_measurements(const std::string& path, const LogHints& hints = {});

/// Whether read_measurements would read the file, given enough hints.
bool holds_measurements(const std::string& path);

/// Hands each file, and all files below each folder, to `take`. An error in a file that was named ends the reading.
/// Returns those in the files that were only found, and a line for each file that came twice.
std::vector<std::string> read_inputs(const std::vector<std::string>& paths, const LogHints& hints,
                                     const std::function<void(MeasurementFile)>& take,
                                     const std::function<bool(const std::string& path)>& is_read_elsewhere = {});

}  // namespace fusesim
