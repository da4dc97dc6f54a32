#pragma once

#include <optional>

#include "fusesim/models/hardware/system.hpp"

// What the engine and the closed forms of collectives both need to know of the network between nodes.

namespace fusesim {

/// A pod is the nodes that hang on the same leaf switches. All counts are of one group's ranks.
struct Pods {
  int ranks = 0;
  double uplink = 0;  ///< Payload a second between a pod and the spine, each way.
};

/// Nothing, if the network cannot block.
std::optional<Pods> pods_of(const System& system, Placement placement);

/// Payload a second for each of `senders` in a pod that all send to other pods.
double spine_rate(const System& system, Placement placement, int senders);

/// The least shift of all ranks under which the wiring looks the same: a rank, a package, a node, a pod or none.
int period_of(const System& system, Placement placement);

/// Whether a message to another node also crosses links, on its way to the NICs of other ranks.
bool reaches_nics_by_link(Placement placement, Spread spread);

/// Payload a second that the wires offer one message to another node, short of the spine.
double crossing_rate(const System& system, Placement placement, Spread spread);

/// A mover that cannot fill those wires holds them for longer: this many bytes for each byte of payload.
double crossing_overhead(const System& system, Placement placement, Mover mover, Spread spread, double correction);

}  // namespace fusesim
