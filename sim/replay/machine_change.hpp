#pragma once

#include "fusesim/sim/replay/workload.hpp"

namespace fusesim::replay {

/// The answer depends on a wire that the trace does not name.
class UnknownWire : public Error {
 public:
  using Error::Error;
};

/// How to scale the kernels whose bound (FLOPs or memory) is only guessed.
enum class Guess : uint8_t { likeliest, fastest, slowest };

/// Moves a workload from the machine that it ran on to the machine of a what-if.
class MachineChange {
 public:
  /// Fails if the what-if depends on the original machine, and that is unknown.
  MachineChange(const Workload& workload, const Flags& what_if, Costs& costs);

  bool changes() const { return from_.flags != to_.flags; }
  const Flags& target() const { return to_.flags; }

  /// Scales the graph's pieces and host delays. Returns the share of device time that went through the cost models.
  double apply(Graph& graph, Guess guess);

  /// The share of the pair's time that fusing it saves on the target machine.
  double saving_of(const Neighbours& pair, Guess guess);

  /// Whether some collective's wire on the original machine is unknown.
  bool lacks_a_wire() const;

 private:
  struct Machine {
    Flags flags;
    System system;
    int domain = 0;
  };

  Machine machine_of(const Flags& flags);
  Wire wire_of(const Reach& reach, const Machine& machine) const;
  std::optional<Shape> placed(int shape, int reach, const Machine& machine) const;
  std::optional<double> modelled_factor(const std::optional<Shape>& before, const std::optional<Shape>& after);
  /// The least and the greatest factor on a transfer's time. They differ where the wire is unknown.
  std::pair<double, double> wire_factors(const Reach& reach) const;

  const Workload& workload_;
  Costs& costs_;
  Wire usual_wire_;
  int all_ranks_;
  Machine from_;
  Machine to_;
};

}  // namespace fusesim::replay
