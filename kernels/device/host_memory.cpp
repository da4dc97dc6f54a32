#include "fusesim/kernels/device/host_memory.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "fusesim/base/error.hpp"
#include "fusesim/base/units.hpp"

namespace fusesim::kernels {

void require_address_space(double bytes, int threads) {
  // Each thread needs a stack, a heap and OpenBLAS's buffer, without which OpenBLAS would wait forever.
  constexpr double bytes_a_thread = 270 << 20;
  rlimit space{};
  if (getrlimit(RLIMIT_AS, &space) != 0 || space.rlim_cur == RLIM_INFINITY) return;
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const double needed = pages * getpagesize() + bytes + threads * bytes_a_thread;
  if (needed <= static_cast<double>(space.rlim_cur)) return;
  fail("this needs about {} of virtual memory, and `ulimit -v` allows {}; raise that, or use fewer ranks",
       format_bytes(needed), format_bytes(static_cast<double>(space.rlim_cur)));
}

double available_host_bytes() {
  std::ifstream file("/proc/meminfo");
  double available = unlimited;
  for (std::string word; file >> word;) {
    if (word == "MemAvailable:" && file >> available) available *= 1024;
  }
  // A container's limit does not show in /proc/meminfo.
  double limit = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> limit ? std::min(available, limit) : available;
}

}  // namespace fusesim::kernels
