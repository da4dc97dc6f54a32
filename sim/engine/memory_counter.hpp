#pragma once

#include "fusesim/sim/engine/pipeline.hpp"
#include "fusesim/traces/timeline.hpp"

namespace fusesim::engine {

/// Follows the live memory of one pipeline rank through its events, which must come in their order.
class MemoryCounter {
 public:
  /// The time in which a section runs.
  struct Run {
    Range time;
    size_t action = 0;
    std::optional<int> part;  ///< None if only the replicas' traffic runs.
  };

  /// What lies outside `bounds` is left out.
  MemoryCounter(const Pipeline& pipeline, const StepMemory& memory, int rank, Range bounds);

  /// Without `runs`, the event holds its peak from its start to its end.
  void add(const PipelineEvent& event, Range time, std::span<const Run> runs = {});
  void add_left_out(int64_t micro_batches, Range time);

  const Counter& counter() const { return counter_; }

 private:
  /// Holds so many bytes of activations, and then those that stay in flight. The staging buffers are there from the
  /// first action until the optimiser.
  void hold(Range time, double activations);
  void set(int64_t time_ns, double bytes);

  int rank_;
  StepMemory::Rank own_;
  Range bounds_;
  InFlight in_flight_;
  double most_activations_ = 0;
  Counter counter_{"memory, GiB"};
};

}  // namespace fusesim::engine
