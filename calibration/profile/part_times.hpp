#pragma once

#include <span>

#include "fusesim/base/range.hpp"
#include "fusesim/sim/engine/step_parts.hpp"

// Splits one rank's step by part. A prediction and a profile go through the same code.

namespace fusesim {

struct PartTime {
  Seconds time{};    ///< Its share of the step. The shares of all parts add up to the step.
  Seconds hidden{};  ///< The further time in which it communicates beside computation.
  double calls = 0;

  Seconds whole() const { return time + hidden; }
};

using PartTimes = ByPart<PartTime>;

Seconds total_of(const PartTimes& times);

/// A stretch of one kernel, in nanoseconds.
struct PartSlice {
  Range time;
  StepPart part = StepPart::other;
};

/// Each moment of `span` goes to what computes then; or else to what communicates, copies or waits, in that order; or
/// else to `idle`. Parts of one such rank that run together share the moment evenly. No calls are counted.
PartTimes share_out(std::span<const PartSlice> slices, Range span);

/// The calls in a sequence of kernels. Libraries cut attention, a dispatch and a combine into different numbers of
/// kernels, so those count once between two GEMMs.
ByPart<double> count_calls(std::span<const StepPart> kernels);

}  // namespace fusesim
