#pragma once

#include "fusesim/models/hardware/system.hpp"

namespace fusesim {

struct NextBenchmark {
  std::string subject;  ///< "all-gather in one node"
  std::string command;
  double spread = 0;  ///< Of a typical prediction of that subject, as things stand.
};

/// The few benchmarks that would narrow this system's intervals most, among what was not yet measured on it.
std::vector<NextBenchmark> next_benchmarks(const System& system);

}  // namespace fusesim
