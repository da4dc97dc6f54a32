#pragma once

#include "fusesim/kernels/device/backend.hpp"

namespace fusesim::kernels {

std::unique_ptr<Backend> open_cpu(Seconds timeout);

}  // namespace fusesim::kernels
