#pragma once

#include "fusesim/models/routing/routing.hpp"

namespace fusesim {

/// No more steps of a log are timed.
inline constexpr size_t most_timed_steps = 8;

/// At most `most` steps, each weighing for those of a like imbalance. The first is nearest to the mean of all.
std::vector<LoggedStep> typical_steps(const RoutingRequest& request, const std::vector<LoggedStep>& steps, size_t most);

/// Makes the request follow a layer's steps, which must have tokens.
void follow_steps(const std::vector<LoggedStep>& steps, RoutingRequest& request);

/// The routing in one of its steps, which it keeps.
std::shared_ptr<const Routing> routing_in(const Routing& routing, const LoggedStep& step);

}  // namespace fusesim
