#pragma once

#include "fusesim/calibration/profile/part_times.hpp"
#include "fusesim/calibration/profile/profile.hpp"
#include "fusesim/traces/analysis/figures.hpp"

namespace fusesim {

struct ProfiledParts {
  PartTimes times;
  std::vector<KernelTotal> other_kernels;  ///< The kernels of the part `other`, the longest first.
  /// Whether some calls lack ranks, so that their transfer time is taken from the fastest calls like them.
  ByPart<bool> is_estimated;
  std::string all_reduce_algorithm;  ///< That of the longest all-reduces, if their name tells it.
};

/// The parts of the profile's rank within `step`. A collective counts with its transfer time, and the rest of its
/// kernel is `waiting`.
ProfiledParts profiled_parts(const Profile& profile, Range step);

}  // namespace fusesim
