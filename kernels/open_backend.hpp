#pragma once

#include "fusesim/kernels/device/backend.hpp"

namespace fusesim::kernels {

/// Fails with the reason if there is no such device here. A rank that is silent for `timeout` ends a run.
std::unique_ptr<Backend> open_backend(const std::string& device, Seconds timeout);

}  // namespace fusesim::kernels
