#pragma once

#include <map>

#include "fusesim/models/check/context.hpp"

namespace fusesim::checking {

/// Walks a schedule in one order that its waits allow, and keeps vector clocks that tell what precedes what in every
/// such order.
class Ordering {
 public:
  explicit Ordering(Context& context);

  /// Calls `visit` on each task. Reports a deadlock and returns false if some can never run.
  bool walk(const std::function<void(TaskId)>& visit);

  /// During or after the walk: whether `earlier` is sure to have ended at the current position of `later`'s stream.
  bool precedes(TaskId earlier, TaskId later) const;

  /// During the walk: whether `rank` is sure to have begun by the time of `later`.
  bool has_begun(int rank, TaskId later) const;

  /// After the walk: whether `earlier` is sure to have ended when all streams of `rank` have.
  bool precedes_end(TaskId earlier, int rank) const;

 private:
  /// For each stream of each rank, the index of its last task that is known to have ended.
  using Clock = std::vector<int>;

  struct StreamWalk {
    int rank = 0;
    std::vector<int> tasks;
    size_t next = 0;
    Clock clock;
  };

  /// The signals that one rank's flag gets.
  struct Counter {
    std::map<int, std::vector<TaskId>> senders;  ///< The signalling tasks of each stream, in order.
    int total = 0;
    int raised = 0;
  };

  int place_of(TaskId id) const { return place_of_stream_[id.rank][static_cast<int>(context_.task(id).stream)]; }
  bool advance(StreamWalk& stream, const std::function<void(TaskId)>& visit);
  void learn_from_signals(StreamWalk& stream, const Counter& counter, int count) const;
  void report_deadlock(const StreamWalk& stream);

  Context& context_;
  std::vector<int> first_stream_;  ///< The index of each rank's first stream, followed by the stream count.
  std::vector<std::vector<int>> place_of_stream_;
  std::vector<StreamWalk> streams_;
  std::map<std::pair<int, Flag>, Counter> counters_;
  std::vector<std::map<int, Clock>> clock_at_signal_;  ///< Indexed by rank and task.
};

}  // namespace fusesim::checking
