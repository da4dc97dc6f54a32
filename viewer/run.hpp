#pragma once

#include <memory>
#include <set>

#include <functional>
#include "fusesim/traces/analysis/critical_path.hpp"
#include "fusesim/traces/analysis/figures.hpp"
#include "fusesim/viewer/item_strip.hpp"
#include "fusesim/viewer/traffic.hpp"

namespace fusesim::viewer {

struct RankStrips {
  ItemStrip phases;                            ///< Shades: compute, overlapped, exposed, exposed by a late peer.
  std::vector<std::vector<ItemStrip>> tracks;  ///< One strip for each depth. Shades: all else, communication, copies.
  std::vector<ItemStrip> counters;             ///< The only shade is the value relative to the highest.
  RankFigures figures;
};

/// A trace, made ready to be drawn. It never changes, so it can be prepared on another thread.
struct Run {
  /// `diagnose` gives the lines of the verdict.
  using Diagnose = std::function<std::vector<std::string>(const Trace&)>;

  explicit Run(Timeline timeline, std::vector<std::string> notes = {}, const Diagnose& diagnose = {});

  const Timeline& timeline() const { return trace.timeline; }

  Trace trace;
  std::vector<std::string> warnings;
  std::vector<std::string> verdict;
  std::vector<std::string> labels;  ///< The short form of each name.
  std::vector<RankStrips> ranks;
  CriticalPath path;
  ItemStrip path_strip;  ///< Shades: compute, communication, all else.
  std::set<SliceId> on_path;
  std::vector<KernelTotal> kernels;
  std::vector<Straggler> stragglers;
  Traffic traffic;
};

/// What limits a trace, and for a profile, what to try.
std::vector<std::string> diagnosis_lines(const Trace& trace);

using Runs = std::vector<std::shared_ptr<const Run>>;

/// One figure or kernel of two runs, as the mean over their ranks.
struct Difference {
  std::string name;
  int64_t first_ns = 0;
  int64_t second_ns = 0;
};

/// The figures, then the kernels that differ most.
std::vector<Difference> differences(const Run& first, const Run& second);

}  // namespace fusesim::viewer
