#pragma once

#include "fusesim/sim/predict/evidence.hpp"
#include "fusesim/sim/predict/explain.hpp"
#include "fusesim/sim/serve/steady_load.hpp"

namespace fusesim {

/// A deployment under one of its schedules.
struct Served {
  const ScheduleKind* kind = nullptr;
  SteadyLoad load;
  double speedup = 1;  ///< Of the time a token.
  Support support;
  double first_token_spread = 0;
};

struct Serving {
  Query query;
  std::vector<Served> schedules;  ///< `serial` comes first.
  size_t chosen = 0;              ///< The schedule that was asked for, or else the engine's default.
  std::string advice;
  std::vector<std::string> warnings;

  const Deployment& deployment() const { return query.options.get<Deployment>(); }
};

/// The answer to a query whose op is a deployment.
Serving serve(const Query& query, engine::Worker& worker);

/// Only the load under the schedule that it asks for, or else under the engine's default.
SteadyLoad load_of(const Query& query, engine::Worker& worker);

/// The keys that shorten the chosen schedule's time a token if they are 10% better, the largest gain first.
std::vector<KeyGain> keys_that_bind(const Serving& serving, engine::Worker& worker);

}  // namespace fusesim
