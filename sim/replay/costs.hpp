#pragma once

#include <map>
#include <optional>
#include <string>

#include "fusesim/models/ops/query.hpp"
#include "fusesim/sim/engine/worker.hpp"
#include "fusesim/traces/timeline.hpp"

namespace fusesim::replay {

/// An op and its flags, without a machine.
using Shape = std::pair<std::string, Flags>;

/// Caches the simulated time of each shape on each machine. A machine is the flags "system" and "set".
class Costs {
 public:
  Costs(Catalog& catalog, engine::Worker& worker) : catalog_(catalog), worker_(worker) {}

  System system_of(const Flags& machine);
  /// Adds a system to the catalog, and returns the unique name that it gets there.
  std::string define(const System& system);

  /// The timeline that `predict --trace` would write.
  Timeline timeline_of(const Shape& query, const Flags& machine);

  /// The time of the `serial` schedule; nothing if the machine cannot run the shape.
  std::optional<double> ns_of(const Shape& shape, const Flags& machine);

  /// The share of the serial time that the fastest schedule saves: the likeliest, and the most and least of its
  /// interval.
  std::array<double, 3> savings_of(const Shape& shape, const Flags& machine);

 private:
  Catalog& catalog_;
  engine::Worker& worker_;
  std::map<Shape, std::optional<double>> times_;
  std::map<Shape, std::array<double, 3>> savings_;
};

}  // namespace fusesim::replay
