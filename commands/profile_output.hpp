#pragma once

#include "fusesim/base/json.hpp"
#include "fusesim/calibration/profile/profile_comparison.hpp"

// What `predict --profile` adds to a prediction.

namespace fusesim::commands {

struct ProfileResult {
  struct Written {
    std::string path;
    std::map<StepPart, double> factors;
  };

  ProfileComparison comparison;
  std::optional<Written> written;  ///< The system file, if one was asked for.
};

void print_profile(const ProfileResult& result);
Json profile_json(const ProfileResult& result);

}  // namespace fusesim::commands
