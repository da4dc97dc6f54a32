#include "fusesim/base/cores.hpp"

#include <sched.h>

#include <algorithm>

namespace fusesim {

std::vector<int> core_numbers() {
  cpu_set_t set;
  std::vector<int> cores;
  const bool is_known = sched_getaffinity(0, sizeof(set), &set) == 0;
  for (int core = 0; is_known && core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

int usable_cores() { return std::max(static_cast<int>(core_numbers().size()), 1); }

}  // namespace fusesim
