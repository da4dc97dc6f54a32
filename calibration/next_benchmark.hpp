#pragma once

#include "fusesim/models/hardware/system.hpp"

namespace fusesim {

struct NextBenchmark {
  std::string subject;  ///< "all-gather in one node"
  std::string command;
  double spread = 0;  ///< The current spread of a typical prediction for this subject.
};

/// The few benchmarks that would narrow this system's intervals most, among what was not yet measured on it.
std::vector<NextBenchmark> next_benchmarks(const System& system);

}  // namespace fusesim
