#pragma once

#include "fusesim/sim/serve/serve.hpp"
#include "fusesim/sim/study/frontier.hpp"

namespace fusesim {

struct ServingLimits {
  Seconds per_token{unlimited};
  Seconds first_token{unlimited};
};

struct DeploymentTuning {
  std::vector<Frontier> frontiers;  ///< Of the points within the limit on the first token, for each schedule.
  FrontierPoint best;               ///< The most tokens a device within both limits.
  Serving serving;                  ///< The answer for that.
  int points = 0;
};

/// Searches what the flags leave open of the workers and the load, on --ranks devices at most.
DeploymentTuning tune_deployment(const Op& op, const Flags& given, ServingLimits limits, Catalog& catalog,
                                 engine::Worker& worker);

}  // namespace fusesim
