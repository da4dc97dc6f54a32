#include "fusesim/models/kernel_kinds/kernel.hpp"

#include <algorithm>
#include <cmath>

namespace fusesim {

Seconds blended(std::initializer_list<Seconds> parts, double power) {
  const Seconds longest = std::max(parts);
  double powers = 0;
  for (const Seconds part : parts) powers += std::pow(part / longest, power);
  return longest * std::pow(powers, 1 / power);
}

KernelCost streaming_cost(const System& system, double bytes) {
  const Seconds busy(bytes / system.device.memory_rate());
  return {.startup = system.device.kernel_latency,
          .busy = busy,
          .sms = real(system.device.sms),
          .memory_bytes = busy > Seconds{} ? bytes : 0,
          .bound = Bound::memory};
}

double bytes_in(std::span<const Buffer> buffers, const Region& region) {
  return region.elements() * size_of(buffers[region.buffer].dtype);
}

}  // namespace fusesim
