#pragma once

#include "fusesim/sim/replay/machine.hpp"

namespace fusesim::replay {

/// The answer depends on a wire that the trace does not name.
class UnknownWire : public Error {
 public:
  using Error::Error;
};

/// Which end of its interval each uncertain time takes.
enum class Guess : uint8_t { likeliest, fastest, slowest };

/// A change to a machine is allowed to do this share less than is predicted, in its logarithm, or as much more.
inline constexpr double change_allowance = 0.2;

/// Moves a workload from the machine that it ran on to the machine of a what-if.
class MachineChange {
 public:
  /// Fails if the what-if depends on the original machine, and that is unknown.
  MachineChange(const Workload& workload, const Flags& what_if, Costs& costs);

  bool changes() const { return from_.flags != to_.flags; }
  bool changes_system() const { return from_.flags.at("system") != to_.flags.at("system"); }
  const Machine& origin() const { return from_; }
  const Machine& target() const { return to_; }

  /// Scales the graph's pieces and host delays. Returns the share of device time that went through the cost models.
  double apply(Graph& graph, Guess guess);

  /// The share of the pair's time that fusing it saves on the target machine.
  double saving_of(const Neighbours& pair, Guess guess);

  /// Whether some collective's wire on the original machine is unknown.
  bool lacks_a_wire() const;

 private:
  std::optional<double> modelled_factor(const std::optional<Shape>& before, const std::optional<Shape>& after);
  /// The spread of a piece's new time, which is `factor` times its recorded one.
  double spread_of(const Piece& piece, double factor);
  /// The factor that takes that time to the guess's end of its interval.
  double doubt_of(const Piece& piece, double factor, bool is_modelled, Guess guess);
  /// The least and the greatest factor on a transfer's time. They differ where the wire is unknown.
  std::pair<double, double> wire_factors(const Reach& reach) const;

  const Workload& workload_;
  Costs& costs_;
  Machine from_;
  Machine to_;
  std::map<std::tuple<int, int, double>, double> spreads_;
};

}  // namespace fusesim::replay
