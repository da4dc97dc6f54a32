#pragma once

#include "fusesim/base/json.hpp"
#include "fusesim/models/routing/routing.hpp"

namespace fusesim {

/// One of the two is there.
struct RoutingFile {
  CountMatrix send_counts;
  std::vector<std::vector<LoggedStep>> layers;  ///< SGLang's `logical_count`: of each, the steps that have tokens.
  int64_t logged_experts = 0;
  std::vector<int64_t> layer_numbers;  ///< As its `layers` has them, or else from 0 on.
};

/// JSON with `logical_count`, or with `send_counts` and maybe `recv_counts`; or a bare matrix of send counts, as JSON
/// or CSV.
RoutingFile read_routing_file(const std::string& path);

/// Fails, naming the pair of ranks, if `recv_counts` disagrees.
CountMatrix read_send_counts(const Json& document);

}  // namespace fusesim
