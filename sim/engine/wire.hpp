#pragma once

#include <cstddef>

#include "fusesim/sim/engine/plan.hpp"

// Plans and results cross a socket as raw bytes, since both ends come from the same build.

namespace fusesim::engine {

struct Reply {
  struct Header {
    uint64_t links = 0;         ///< The number of links in the engine's platform, which cannot grow.
    bool is_repeatable = true;  ///< If false, the plan must run again with a new clock.
  };

  Header header;
  std::vector<Span> spans;
};

inline size_t links_needed(const Plan& plan) { return plan.capacities.size() + plan.lanes.size(); }

/// A callback that runs whenever the socket times out. It may throw.
using Idle = void (*)();

// Each function returns false if the other end is gone, or comes from another build.
bool send(int socket, const Plan& plan, Idle idle);
bool send(int socket, const Reply& reply);
bool receive(int socket, Plan& plan);
bool receive(int socket, Reply& reply, Idle idle);

}  // namespace fusesim::engine
