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

/// What a transfer takes of its rank, as a mean over its time. The figures are those of the engine's activities.
struct TransferLoad {
  double wire_share = 0;  ///< How busy its busiest wire is.
  double sms = 0;
  double pressure = 0;
  double yield = 0;
  double watts = 0;

  bool operator==(const TransferLoad&) const = default;
};

/// Caches the simulated time of each shape on each machine. A machine is the flags "system" and "set".
class Costs {
 public:
  Costs(Catalog& catalog, engine::Worker& worker) : catalog_(catalog), worker_(worker) {}

  System system_of(const Flags& machine);
  /// Adds a system to the catalog, and returns the unique name that it gets there.
  std::string define(const System& system);

  engine::Worker& worker() { return worker_; }

  /// The timeline that `predict --trace` would write, and the spread of its time.
  std::pair<Timeline, double> timeline_of(const Shape& query, const Flags& machine);

  /// The time of the `serial` schedule; nothing if the machine cannot run the shape.
  std::optional<double> ns_of(const Shape& shape, const Flags& machine);

  /// That time's 80% interval is the time times exp(+-spread).
  std::optional<double> spread_of(const Shape& shape, const Flags& machine);

  /// The load of a collective or a message; nothing if the machine cannot run it.
  std::optional<TransferLoad> load_of(const Shape& shape, const Flags& machine);

  /// The share of the serial time that the fastest schedule saves: the likeliest, and the most and least of its
  /// interval.
  std::array<double, 3> savings_of(const Shape& shape, const Flags& machine);

 private:
  /// Gives `figure` of the shape's query, once for each shape and machine.
  template <typename Figure, typename Find>
  std::optional<Figure> cached(std::map<Shape, std::optional<Figure>>& known, const Shape& shape, const Flags& machine,
                               const Find& figure);

  Catalog& catalog_;
  engine::Worker& worker_;
  std::map<Shape, std::optional<double>> times_;
  std::map<Shape, std::optional<double>> spreads_;
  std::map<Shape, std::optional<TransferLoad>> loads_;
  std::map<Shape, std::optional<std::array<double, 3>>> savings_;
};

}  // namespace fusesim::replay
