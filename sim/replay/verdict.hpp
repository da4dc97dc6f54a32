#pragma once

#include "fusesim/sim/replay/graph.hpp"

namespace fusesim::replay {

/// What limits a run: its critical path, split by cause.
struct Verdict {
  enum class Cause : uint8_t { compute, communication, straggler, host };
  static constexpr std::array cause_names{"compute", "communication", "straggler", "host"};

  std::array<double, cause_names.size()> ns{};
  std::optional<int> late_rank;  ///< The traced rank that the others wait for longest.
  double idle_ns = 0;            ///< The mean time in which a device runs nothing.

  Cause bound() const;
  double span_ns() const;
  std::string sentence() const;
};

/// `timeline` is the one whose slices the graph's items name. Only the time within `window` counts, if there is one.
Verdict verdict_of(const Timeline& timeline, const Graph& graph, const Timing& timing,
                   std::optional<Range> window = {});

}  // namespace fusesim::replay
