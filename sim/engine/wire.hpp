#pragma once

#include <cstddef>

#include "fusesim/sim/engine/plan.hpp"

// Plans and results cross a socket as their bytes: both ends come from the same build.

namespace fusesim::engine {

struct Reply {
  struct Header {
    uint64_t links = 0;  ///< The most that this process can ever have.
    double age = 0;
  };

  Header header;
  std::vector<Span> spans;
};

inline size_t links_needed(const Plan& plan) { return plan.capacities.size() + plan.lanes.size(); }

/// Is called whenever the socket's time-out passes, and may throw.
using Idle = void (*)();

// Each returns false if the other end is gone, or is of another build.
bool send(int socket, const Plan& plan, Idle idle);
bool send(int socket, const Reply& reply);
bool receive(int socket, Plan& plan);
bool receive(int socket, Reply& reply, Idle idle);

}  // namespace fusesim::engine
