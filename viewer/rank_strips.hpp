#pragma once

#include "fusesim/traces/analysis/figures.hpp"
#include "fusesim/viewer/host_line.hpp"
#include "fusesim/viewer/item_strip.hpp"

namespace fusesim::viewer {

/// The times that stay bright in each of a rank's rows while all else is dimmed.
struct LitStrips {
  ItemStrip rank;
  ItemStrip host;
  std::vector<ItemStrip> tracks;
};

struct CounterStrip {
  ItemStrip values;  ///< An item's strength is its value as a share of the chart's height.
  std::string name;
  std::string unit;
  double peak = 0;
  double limit = 0;  ///< The most that the value can be, if that is known.

  bool is_memory() const { return unit == "GiB"; }
};

/// A rank's rows, folded for every zoom.
struct RankStrips {
  ItemStrip phases;                            ///< The phases, and the idle time between them.
  std::vector<std::vector<ItemStrip>> tracks;  ///< One strip for each depth.
  std::vector<int64_t> work_ns;                ///< The time for which each track works.
  std::vector<HostStretch> host_line;
  ItemStrip host;
  std::vector<CounterStrip> counters;
  LitStrips exposed;
  LitStrips on_path;
  RankFigures figures;
};

/// Makes all strips but those of the critical path.
RankStrips strips_of(const Trace& trace, const Activities& activities, int rank);

}  // namespace fusesim::viewer
