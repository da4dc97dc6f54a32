#pragma once

#include "fusesim/calibration/fit/model_fit.hpp"

namespace fusesim {

/// Sets the figures that probes measure directly: latencies, the link's and the memory's rates, and how a GEMM fares
/// on fewer SMs or beside a copy. A bandwidth that is not from a datasheet is replaced; one that is gets an efficiency.
/// Returns why some were of no use.
std::vector<std::string> fit_probes(System& system, const std::vector<Measurement>& probes);

}  // namespace fusesim
