#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace fusesim::engine {

/// A clock, and flows that share resources fairly.
class Fabric {
 public:
  using Step = std::function<void(std::span<const int32_t> ended_flows)>;

  /// Events closer together than this are simultaneous.
  static constexpr double precision = 1e-11;

  Fabric() = default;
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  virtual ~Fabric() = default;

  /// Sets the clock to zero, and the resources to these capacities.
  virtual void reset(std::span<const double> capacities) = 0;

  virtual double now() const = 0;

  /// `flow` is a small number that no running flow has. Later rates must not exceed the first.
  virtual void start(int32_t flow, std::span<const int32_t> route, double bytes, double rate) = 0;
  virtual void set_rate(int32_t flow, double rate) = 0;

  /// Asks for a step at `time`. After any step, the caller asks again for what it still needs.
  virtual void wake_at(double time) = 0;

  /// Calls `step` now, and at each later instant at which flows end or a wake-up is due, until there are none.
  virtual void run(const Step& step) = 0;
};

/// A fabric that can give a flow back.
class Solver : public Fabric {
 public:
  /// Ends a flow with no step, and returns the bytes that it has left.
  virtual double stop(int32_t flow) = 0;
};

}  // namespace fusesim::engine
