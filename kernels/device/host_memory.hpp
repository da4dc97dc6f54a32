#pragma once

namespace fusesim::kernels {

/// The memory that this machine, or its container, has free.
double available_host_bytes();

/// Fails if the limit on virtual memory leaves no room for `bytes` more, and for `threads` threads that run GEMMs.
void require_address_space(double bytes, int threads);

}  // namespace fusesim::kernels
