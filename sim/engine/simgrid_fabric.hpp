#pragma once

#include <memory>

#include "fusesim/sim/engine/fabric.hpp"

namespace fusesim::engine {

/// The one adapter to SimGrid. A process can have only one.
class SimGridFabric final : public Solver {
 public:
  /// Resources and flows together may never number more than `links`.
  explicit SimGridFabric(size_t links);
  SimGridFabric(const SimGridFabric&) = delete;
  SimGridFabric& operator=(const SimGridFabric&) = delete;
  ~SimGridFabric() override;

  /// Whether the last run gave the very bits that it would in a new process. SimGrid's clock cannot be set back, and
  /// past some point it rounds differently.
  bool is_repeatable() const;

  void reset(std::span<const double> capacities) override;
  double now() const override;
  void start(int32_t flow, std::span<const int32_t> route, double bytes, double rate) override;
  void set_rate(int32_t flow, double rate) override;
  double stop(int32_t flow) override;
  void wake_at(double time) override;
  void run(const Step& step) override;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fusesim::engine
