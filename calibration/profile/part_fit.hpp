#pragma once

#include "fusesim/calibration/profile/profile_comparison.hpp"

namespace fusesim {

struct PartFit {
  System system;
  std::map<StepPart, double> factors;  ///< How many times as long as the models' time each anchored part takes.
  std::vector<std::string> warnings;
};

/// The query's system under a new name, with anchors that make its step's parts take as long as the profile's. They
/// replace those of the same phase. Idling, waiting and copies anchor nothing. Fails if the comparison has a conflict.
PartFit fit_parts(const Query& query, const ProfileComparison& comparison, const std::string& name,
                  engine::Worker& worker);

}  // namespace fusesim
