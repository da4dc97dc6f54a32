#pragma once

#include "fusesim/calibration/logs/inputs.hpp"

namespace fusesim {

/// Like read_inputs, but also reads profiler traces. The traces in one folder, or in its per-rank subfolders, count as
/// the ranks of one run, and give a row for each shape of GEMM and collective.
std::vector<std::string> read_inputs_and_traces(const std::vector<std::string>& paths, const LogHints& hints,
                                                const std::function<void(MeasurementFile)>& take);

}  // namespace fusesim
