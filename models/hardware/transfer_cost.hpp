#pragma once

#include "fusesim/models/hardware/system.hpp"

// The cost model of a transfer, shared by the engine and the closed forms of collectives.

namespace fusesim {

constexpr bool uses_switch(Mover mover) {
  return mover == Mover::multimem || mover == Mover::multimem_duplex || mover == Mover::nvls;
}

constexpr bool is_library(Mover mover) { return mover >= Mover::ll; }

/// Whether these ranks can multicast and reduce in the switch.
bool has_multimem(const System& system, Placement placement);

/// Whether ranks 2i and 2i + 1 are the dies of a package, which have a link of their own beside the switch.
bool has_packages(const System& system, Placement placement);

/// Payload bytes per second on the link between a package's dies.
inline double package_rate(const System& system) { return system.link.package_bandwidth * system.link.efficiency; }

/// Payload bytes per second that all of a rank's links carry inside a node of `ranks_on_node` ranks. On a mesh only the
/// links to those ranks count, and on PCIe the ranks share what their CPUs forward.
double port_rate(const System& system, Placement placement, int ranks_on_node);

/// Payload bytes per second on one link of a mesh.
double mesh_link_rate(const System& system, Placement placement);

/// Payload bytes per second to the slowest peer in the node, over the one link that leads there.
double peer_rate(const System& system, Placement placement);

/// Payload bytes per second to all peers in the node together, if each gets an equal share.
double all_peers_rate(const System& system, Placement placement);

/// Whether a message inside a node has only the link that leads to its peer, and not a library's parallel rings.
constexpr bool keeps_to_one_link(Striping striping) { return striping < Striping::nics_and_links; }

/// The latency of a message inside a node. A collective waits for its farthest peer, so all of its messages pay that
/// peer's latency.
Seconds link_latency(const System& system, Placement placement);

/// Wire bytes per payload byte: a mover that cannot fill the link holds it for longer.
double wire_overhead(const System& system, Mover mover, double correction);

/// The most payload bytes per second that `sms` SMs can send; unlimited if `sms` is 0.
double sm_rate(const System& system, int sms);

/// The least time in which `sms` SMs send these rows to many peers; zero if `sms` is 0.
Seconds sm_time(const System& system, Mover mover, int sms, double bytes, double rows);

/// The SMs that a collective holds unless told otherwise: enough to fill the link.
int default_sms(const System& system, int at_least);

/// Bytes per second of a transfer within one rank's memory, such as a collective's own block.
double local_rate(const System& system, Mover mover, double correction);

}  // namespace fusesim
