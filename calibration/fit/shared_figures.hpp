#pragma once

#include "fusesim/calibration/fit/model_fit.hpp"

// Figures that are fitted once, on rows that each keep their own system.

namespace fusesim {

inline constexpr const char* sources_split = "sources";

/// Where a calibration's timings of fused ops or of steps come from.
struct FusedRows {
  /// The rows are one user's, from the system that is being calibrated, so they anchor that user's kernels.
  bool are_own = false;
  /// The rows come from so many sources that cross-validation holds out only whole sources.
  bool have_many_sources = false;
};

std::vector<Split> splits_for(FusedRows whose);

void copy_figures(const std::vector<FreeFigure>& figures, const System& from, System& to);

/// The row on its own system, with these figures of `fitted` and these anchors.
Observation with_figures(Observation row, const std::vector<FreeFigure>& figures, const System& fitted,
                         std::vector<KernelAnchor> anchors = {});

}  // namespace fusesim
