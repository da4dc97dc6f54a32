#pragma once

#include <optional>

#include "fusesim/models/hardware/system.hpp"

// The model of the network between nodes, shared by the engine and the closed forms of collectives.

namespace fusesim {

/// A pod is the set of nodes under the same leaf switches. All counts refer to one group's ranks.
struct Pods {
  int ranks = 0;
  double uplink = 0;  ///< Payload bytes per second between a pod and the spine, each way.
};

/// Returns nothing if the network is non-blocking.
std::optional<Pods> pods_of(const System& system, Placement placement);

/// Payload bytes per second for each of `senders` in a pod that all send to other pods.
double spine_rate(const System& system, Placement placement, int senders);

/// The smallest shift of all ranks that leaves the wiring the same: one rank, package, node or pod, or else all ranks.
int period_of(const System& system, Placement placement);

/// Whether a message to another node also crosses links, on its way to the NICs of other ranks.
bool reaches_nics_by_link(Placement placement, Striping striping);

/// Payload bytes per second that the wires offer one message to another node, ignoring the spine's limit.
double crossing_rate(const System& system, Placement placement, Striping striping);

/// Wire bytes per payload byte across nodes: a mover that cannot fill the wires holds them for longer.
double crossing_overhead(const System& system, Placement placement, Mover mover, Striping striping, double correction);

}  // namespace fusesim
