#pragma once

#include "fusesim/models/routing/routing.hpp"

namespace fusesim {

/// The choices of each rank: `top_k` experts (or -1) per token, up to where the pattern repeats. The same request gives
/// the same choices on any machine.
std::vector<std::vector<int16_t>> choose_experts(const RoutingRequest& request);

/// The popularity of experts whose i-th most popular has i^-exponent, in an order that the seed gives.
std::vector<double> zipf_popularity(int experts, double exponent, uint64_t seed);

/// The work of each of `holders` equal runs of experts, from each expert's rows. It counts the experts that wake, since
/// their weights are read, and then their tiles of rows.
std::vector<double> loads_of_holders(std::span<const int32_t> rows, int holders);

}  // namespace fusesim
