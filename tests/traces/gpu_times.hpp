#pragma once

#include "fusesim/traces/analysis/figures.hpp"

namespace fusesim::test {

/// Each rank's compute, exposed communication and time in copies alone, in microseconds.
inline std::vector<std::array<int64_t, 3>> gpu_times(const Trace& trace) {
  std::vector<std::array<int64_t, 3>> times;
  for (int rank = 0; rank < std::ssize(trace.timeline.ranks); ++rank) {
    const Overlap overlap = figures_of(trace, rank, trace.time).overlap;
    times.push_back({overlap.compute_ns() / 1000, overlap.exposed_ns() / 1000, overlap.in(State::memory) / 1000});
  }
  return times;
}

}  // namespace fusesim::test
