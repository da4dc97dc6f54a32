#pragma once

#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {

struct Layout {
  Flags flags;  ///< The flags that the search has set.
  Seconds time{};
  double throughput = 0;  ///< The tokens per second per device.
  double memory = 0;
};

struct LayoutTuning {
  std::vector<Layout> finalists;  ///< The finalists, the best first.
  std::vector<std::string> flag_order;
  int layouts = 0;  ///< The number of valid layouts.
  int fitting = 0;
  Prediction prediction;                                        ///< The prediction for the best layout.
  std::vector<std::pair<std::string, std::string>> in_engines;  ///< Each engine's flags for it.
};

/// Searches an op's `layouts` for the most throughput that fits the memory and the time. All are screened in a simpler
/// form and with the usual fusions, and the best few are refined and timed in full.
LayoutTuning tune_layout(const Op& op, const Flags& flags, Seconds longest_step, Catalog& catalog,
                         engine::Worker& worker);

}  // namespace fusesim
