#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

namespace fusesim::engine {

/// The one adapter to SimGrid: a clock, and flows that share resources fairly. A process can have only one.
class Fabric {
 public:
  /// Events closer together than this are simultaneous.
  static constexpr double precision = 1e-11;

  /// Resources and flows together may never number more than `links`.
  explicit Fabric(size_t links);
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  ~Fabric();

  /// Sets the clock to zero, and the resources to these capacities.
  void reset(std::span<const double> capacities);

  double now() const;
  /// The simulated time of all runs so far. As it grows, each run's clock loses precision.
  static double age();

  /// `flow` is a small number that no running flow has. Later rates must not exceed the first.
  void start(int32_t flow, std::span<const int32_t> route, double bytes, double rate);
  void set_rate(int32_t flow, double rate);

  /// Asks for a step at `time`.
  void wake_at(double time);

  /// Calls `step` now, and at each later instant at which flows end or a wake-up is due, until there are none.
  void run(const std::function<void(std::span<const int32_t> ended_flows)>& step);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fusesim::engine
