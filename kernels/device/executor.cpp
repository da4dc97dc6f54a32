#include "fusesim/kernels/device/executor.hpp"

namespace fusesim::kernels {

Programs programs_of(const Schedule& schedule) {
  Programs programs;
  programs.reserve(schedule.placement.ranks);
  for (int rank = 0; rank < schedule.placement.ranks; ++rank) programs.push_back(schedule.program(rank, true));
  return programs;
}

}  // namespace fusesim::kernels
