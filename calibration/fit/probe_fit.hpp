#pragma once

#include "fusesim/calibration/fit/model_fit.hpp"

namespace fusesim {

/// Sets the figures that probes measure directly: latencies, the link's and the memory's rates, and how a GEMM fares on
/// fewer SMs or beside a copy. A bandwidth from a datasheet gets an efficiency, and any other is replaced. Returns
/// warnings about the probes that could not be used.
std::vector<std::string> fit_probes(System& system, const std::vector<Measurement>& probes);

}  // namespace fusesim
