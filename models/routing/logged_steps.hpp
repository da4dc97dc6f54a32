#pragma once

#include "fusesim/models/routing/routing.hpp"

namespace fusesim {

/// The most steps of a log that are timed.
inline constexpr size_t most_timed_steps = 8;

/// Picks at most `most` steps, each weighted to represent the steps of similar imbalance. The first is nearest to the
/// overall mean.
std::vector<LoggedStep> typical_steps(const RoutingRequest& request, const std::vector<LoggedStep>& steps, size_t most);

/// Makes the request follow a layer's steps, which must have tokens.
void follow_steps(const std::vector<LoggedStep>& steps, RoutingRequest& request);

/// The routing in one of the logged steps. `routing` caches the result.
std::shared_ptr<const Routing> routing_in(const Routing& routing, const LoggedStep& step);

}  // namespace fusesim
