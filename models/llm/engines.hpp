#pragma once

#include "fusesim/models/ops/op.hpp"

namespace fusesim {

/// What a training engine does unless it is told otherwise.
struct Engine {
  std::string name;
  Flags flags;
  /// The schedules that it has even with tensor and expert overlap off. A place takes the first of them that it offers.
  std::vector<std::string> always;
  Flags overlaps;  ///< By op, the schedule that it has with that overlap on.
};

const std::vector<Engine>& all_engines();
std::vector<std::string> engine_names();

/// The engine that --engine names; null without one.
const Engine* parse_engine(const Flags& flags);

}  // namespace fusesim
