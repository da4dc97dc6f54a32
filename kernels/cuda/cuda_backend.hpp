#pragma once

#include "fusesim/kernels/device/backend.hpp"

namespace fusesim::kernels {

std::unique_ptr<Backend> open_cuda(Seconds timeout);

}  // namespace fusesim::kernels
