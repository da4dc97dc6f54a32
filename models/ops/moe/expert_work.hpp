#pragma once

#include "fusesim/models/routing/batch.hpp"
#include "fusesim/models/schedule/schedule.hpp"

namespace fusesim {

/// How the kernels between a dispatch and its combine start.
enum class Launches : uint8_t { each, first, none };

/// Among a query's options, this replaces the experts of the op `moe`, whose schedules then only move the tokens and
/// call it in their order. A model's forward and backward passes both use that.
struct ExpertWork {
  /// Returns the results of a batch's rows, with their gates applied, in a buffer that is handed on.
  std::function<Region(const Batch& batch, const Region& rows, Launches launches)> compute;
  /// Work on the rank's own tokens, which the dispatch may hide behind.
  std::function<void()> meanwhile;
};

}  // namespace fusesim
