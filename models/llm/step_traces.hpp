#pragma once

#include "fusesim/models/llm/step.hpp"

// Which layers and micro-batches stand for a step.

namespace fusesim {

struct Sampling {
  static constexpr int everything = -1;

  int copies = 0;  ///< As in Outline, or `everything`.
  /// Work crosses the seams between sections, so only a layer between two of its kind shows its time.
  bool overlaps_seams = false;
  bool has_halves = false;

  auto operator<=>(const Sampling&) const = default;
};

llm::Trace trace_of(const ModelStep& step, const Sampling& sampling);

/// One sequence of each kind of request, whole, on one device. Its micro-batches count all sequences of the step.
llm::Trace trace_of_sequences(const ModelStep& step);

}  // namespace fusesim
