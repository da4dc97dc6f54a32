#pragma once

#include "fusesim/models/ops/query.hpp"
#include "fusesim/models/routing/routing.hpp"

namespace fusesim {

/// Adds to an op the flags that say how tokens are routed, and what reads and describes them.
Op with_routing(Op op);

/// The same query with its tokens routed otherwise.
Query rerouted(Query query, RoutingRequest request);

/// The query in each logged step of its routing, with that step's weight. None unless there are several.
std::vector<std::pair<Query, double>> steps_of(const Query& query);

/// Whether --dispatch says how the schedule moves its tokens. The fused kernel moves them itself.
bool has_dispatch(const Query& query, const ScheduleKind& kind);

/// With the mode of dispatch that was chosen for that schedule.
Query dispatched_for(Query query, const std::string& schedule);

/// The SMs that a dispatch or combine holds.
int exchange_sms(const Query& query);

/// Engines run an MoE layer on one rank with kernels of their own, and call a tuned library after a dispatch. Where
/// the system has no figures for their own, the tuned kernel stands for it. So it does where it is faster than an
/// engine's quantised kernel that does not even reach the rate of its 16-bit one.
ExpertKernel expert_kernel(const Query& query, int ranks);

/// The parts, up to `most`, that the tokens can be cut into while each still fills some tiles of every expert.
int parts_that_fill_tiles(const Query& query, int most);

}  // namespace fusesim
