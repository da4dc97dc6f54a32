#pragma once

#include "fusesim/base/cores.hpp"
#include "fusesim/sim/study/point.hpp"

namespace fusesim {

/// Every `step`-th point from `first` on, below `end`.
struct PointSet {
  size_t first = 0;
  size_t step = 1;
  size_t end = 0;

  size_t size() const { return first < end ? (end - first + step - 1) / step : 0; }
  size_t operator[](size_t index) const { return first + index * step; }
  PointSet after(size_t count) const { return {(*this)[count], step, end}; }
  /// Part `index` of `count`.
  PointSet part(size_t index, size_t count) const { return {(*this)[index], step * count, end}; }
};

/// Evaluates points on several threads, each with an engine of its own, and hands them out in order.
class Sweeper {
 public:
  Sweeper(const Study& study, PointSet points, int threads);
  Sweeper(const Sweeper&) = delete;
  Sweeper& operator=(const Sweeper&) = delete;
  /// Interrupts the points that have begun.
  ~Sweeper();

  /// The next point, or none if it is not ready after a short wait.
  std::optional<Point> poll();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The other processes of a sweep under mpirun. Rank 0 writes the rows.
struct SweepPeers {
  int rank = 0;
  int size = 1;
  std::function<void(int to, const std::string&)> send;
  /// Returns the next message from a rank, or nothing if none arrives after a short wait.
  std::function<std::optional<std::string>(int from)> poll;
};

/// On rank 0, calls `take` with each point in order, and `tick` several times a second. Either may throw to stop.
/// The other ranks are told `points` by rank 0.
void sweep(const Study& study, PointSet points, int threads, const SweepPeers& peers,
           const std::function<void(Point)>& take, const std::function<void()>& tick);

}  // namespace fusesim
