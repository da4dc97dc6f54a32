#pragma once

#include <bitset>
#include <functional>
#include <memory>
#include <set>

#include "fusesim/sim/replay/changes.hpp"
#include "fusesim/viewer/kernel_rows.hpp"
#include "fusesim/viewer/rank_strips.hpp"
#include "fusesim/viewer/steps.hpp"
#include "fusesim/viewer/traffic.hpp"

namespace fusesim::viewer {

using replay::PathStep;

/// A trace, made ready to be drawn. It never changes, so it can be prepared on another thread.
struct Run {
  using Diagnose = std::function<replay::Diagnosis(const Trace&)>;

  explicit Run(Timeline timeline, std::vector<std::string> notes = {}, const Diagnose& diagnose = {},
               const NamePatterns& patterns = {});

  const Timeline& timeline() const { return trace.timeline; }
  Activity activity_of(SliceId id) const { return activities.of(trace, id); }

  Trace trace;
  std::vector<std::string> warnings;
  replay::Diagnosis diagnosis;
  Activities activities;
  std::bitset<activity_count> shown;  ///< The activities that occur, for the legend.
  std::vector<KernelTotal> kernels;
  std::vector<std::string> labels;  ///< The short form of each name.
  std::vector<KernelRow> kernel_table;
  std::map<Activity, int64_t> busy_ns;
  std::vector<RankStrips> ranks;
  std::vector<int64_t> steps;
  std::optional<Step> usual_step;
  replay::CriticalPath path;
  ItemStrip path_strip;
  std::set<SliceId> on_path;
  std::vector<Straggler> stragglers;
  Traffic traffic;
};

/// What limits a trace, and for a profile, what to try.
replay::Diagnosis diagnosis_of(const Trace& trace);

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
