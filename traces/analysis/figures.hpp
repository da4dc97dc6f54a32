#pragma once

#include "fusesim/traces/analysis/trace.hpp"

// Statistics of a time window of a trace. A slice that crosses the window's edge counts with the part inside.

namespace fusesim {

/// A stretch of time for each rank.
using Windows = std::vector<Range>;

Windows same_window(const Trace& trace, Range time);

/// The numbers N of the host's slices "ProfilerStep#N".
std::vector<int64_t> steps_of(const Trace& trace);

/// Each rank's window from the first to the last work that the step launched. Fails if there is no such step.
Windows step_windows(const Trace& trace, int64_t step);

struct RankFigures {
  int64_t kernels = 0;
  Range span;
  int64_t fused_ns = 0;  ///< The time in kernels that both compute and communicate.
  Overlap overlap;

  int64_t idle_ns() const { return span.size() - overlap.busy_ns(); }
};

RankFigures figures_of(const Trace& trace, int rank, Range window);

/// The total of all kernels with one short name, over all ranks.
struct KernelTotal {
  std::string name;
  SliceKind kind = SliceKind::compute;
  bool is_fused = false;
  int64_t calls = 0;
  int64_t total_ns = 0;
};

/// Returns the totals, the longest first.
std::vector<KernelTotal> kernel_totals(const Trace& trace, const Windows& windows);

/// The collectives whose last member to arrive starts within its rank's window.
std::vector<const TracedCollective*> collectives_in(const Trace& trace, const Windows& windows);

struct Straggler {
  int rank = 0;  ///< An index into the timeline's ranks.
  int times_last = 0;
  int64_t caused_ns = 0;  ///< The other ranks' mean wait, summed over the calls where this rank was last.
};

/// The ranks that others waited for, the costliest first.
std::vector<Straggler> stragglers_in(const Trace& trace, const Windows& windows);

}  // namespace fusesim
