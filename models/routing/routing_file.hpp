#pragma once

#include "fusesim/base/json.hpp"
#include "fusesim/models/routing/routing.hpp"

namespace fusesim {

/// A file gives either `send_counts` or `layers`.
struct RoutingFile {
  CountMatrix send_counts;
  std::vector<std::vector<LoggedStep>> layers;  ///< SGLang's `logical_count`: each layer's steps that have tokens.
  int64_t logged_experts = 0;
  std::vector<int64_t> layer_numbers;  ///< The numbers in the file's `layers` key, or else 0, 1, 2, ...
};

/// JSON with `logical_count`, or with `send_counts` and maybe `recv_counts`; or a bare matrix of send counts, as JSON
/// or CSV.
RoutingFile read_routing_file(const std::string& path);

/// Fails, naming the pair of ranks, if `recv_counts` disagrees.
CountMatrix read_send_counts(const Json& document);

}  // namespace fusesim
