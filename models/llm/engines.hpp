#pragma once

#include "fusesim/models/hardware/engine_host.hpp"
#include "fusesim/models/ops/op.hpp"

namespace fusesim {

/// What an engine does unless it is told otherwise.
struct Engine {
  std::string name;
  Flags flags;
  /// The schedules that it has even with tensor and expert overlap off. A place takes the first of them that it offers.
  std::vector<std::string> always;
  Flags overlaps;                          ///< By op, the schedule that it has with that overlap on.
  std::optional<ServingEngine> serving{};  ///< An engine that has none trains.
};

const std::vector<Engine>& all_engines();
std::vector<std::string> engine_names();

/// The engine that --engine names; null without one.
const Engine* parse_engine(const Flags& flags);

/// Whether the flags ask for training, by its phase or by its engine.
bool asks_for_training(const Flags& flags);

}  // namespace fusesim
