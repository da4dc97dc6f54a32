#pragma once

#include "fusesim/sim/replay/costs.hpp"
#include "fusesim/sim/replay/graph.hpp"
#include "fusesim/sim/replay/placement.hpp"

// Runs a replay's graph in the engine, so that its transfers and kernels slow each other as a schedule's do.

namespace fusesim::replay {

/// What one piece takes of the machine while it runs.
struct Demand {
  enum class Kind : uint8_t { nothing, flops, memory, link, network };

  Kind kind = Kind::nothing;
  TransferLoad load{};  ///< Only a transfer has one.

  bool is_transfer() const { return kind >= Kind::link; }
  bool operator==(const Demand&) const = default;
};

struct Contenders {
  System system;
  std::vector<Demand> demands;  ///< One for each piece.
  double strength = 1;          ///< A factor on the SMs, power and pressure by which transfers slow kernels.
};

/// How many times as long each piece takes beside the others as alone. The graph's pieces have their times alone.
std::vector<double> slowdowns_of(const Graph& graph, const Contenders& contenders, engine::Worker& worker);

/// The contention that a graph's recorded times hold.
struct RecordedContention {
  std::vector<double> slowdowns;  ///< Each piece's recorded time over its time alone.
  /// What `slowdowns_of` makes of those times alone. It differs from `slowdowns` by what the search left over.
  std::vector<double> simulated;
  /// The strength that the run itself shows, if enough of its kernels ran both alone and beside transfers.
  std::optional<double> strength{};
};

/// Searches for the times alone that the engine stretches to the recorded ones.
RecordedContention recorded_contention(Graph recorded, Contenders contenders, engine::Worker& worker);

}  // namespace fusesim::replay
