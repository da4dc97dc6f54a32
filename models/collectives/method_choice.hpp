#pragma once

#include <optional>

#include "fusesim/models/collectives/collective_cost.hpp"

namespace fusesim {

/// Why `algorithm` cannot run this call, if it cannot.
std::optional<std::string> obstacle(const System& system, const CollectiveCall& call, Algorithm algorithm);

/// Picks the protocol, and for `library` the algorithm too, that is fastest by the closed form, as NCCL does.
/// Fails if there is an obstacle.
Method choose_method(const System& system, const CollectiveCall& call, Algorithm algorithm,
                     std::optional<int> sms = std::nullopt);

/// The closed form of the method that choose_method picks.
Seconds collective_time(const System& system, const CollectiveCall& call, Algorithm algorithm,
                        std::optional<int> sms = std::nullopt);

/// The method as text, such as "ring, LL128".
std::string describe(const Method& method);

/// Describes the method that `algorithm` picks for this call, and for AITER also the reason.
std::string describe_choice(const System& system, const CollectiveCall& call, Algorithm algorithm);

/// Where the library's correction for a call is kept, and the call's place on its axes: ranks and bytes in one node;
/// nodes, ranks a node and bytes across several.
std::string correction_key(const CollectiveCall& call);
std::vector<double> correction_point(const CollectiveCall& call);

}  // namespace fusesim
