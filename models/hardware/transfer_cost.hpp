#pragma once

#include "fusesim/models/hardware/system.hpp"

// What the engine and the closed forms of collectives both need to know of a transfer.

namespace fusesim {

constexpr bool uses_switch(Mover mover) {
  return mover == Mover::multimem || mover == Mover::multimem_duplex || mover == Mover::nvls;
}

constexpr bool is_library(Mover mover) { return mover >= Mover::ll; }

/// Whether these ranks can multicast and reduce in the switch.
bool has_multimem(const System& system, Placement placement);

/// Whether ranks 2i and 2i + 1 are the dies of a package, which have a link of their own beside the switch.
bool has_packages(const System& system, Placement placement);

/// Payload a second on that link.
inline double package_rate(const System& system) { return system.link.package_bandwidth * system.link.efficiency; }

/// Payload a second that all of a rank's links carry inside a node of `ranks_on_node` ranks. On a mesh only the links
/// to those ranks count, and on PCIe the ranks share what their CPUs forward.
double port_rate(const System& system, Placement placement, int ranks_on_node);

/// Payload a second on one link of a mesh.
double mesh_link_rate(const System& system, Placement placement);

/// Payload a second to the slowest peer in the node, over the one link that leads there.
double peer_rate(const System& system, Placement placement);

/// Payload a second to all peers in the node together, if each gets as much.
double all_peers_rate(const System& system, Placement placement);

/// Whether a message inside a node has only the link that leads to its peer, and not a library's parallel rings.
constexpr bool keeps_to_one_link(Spread spread) { return spread < Spread::nics_and_links; }

/// Of a message inside a node. A collective waits for its farthest peer, so all of its messages take that one's.
Seconds link_latency(const System& system, Placement placement);

/// A mover that cannot fill the link holds it for longer: this many bytes for each byte of payload.
double wire_overhead(const System& system, Mover mover, double correction);

/// The most payload a second that `sms` SMs send; with none, the transfer is not theirs to limit.
double sm_rate(const System& system, int sms);

/// The least time in which `sms` SMs send these rows to many peers; with none, no time.
Seconds sm_time(const System& system, Mover mover, int sms, double bytes, double rows);

/// The SMs that a collective holds unless told otherwise: enough to fill the link.
int default_sms(const System& system, int at_least);

/// Bytes a second of a transfer within one rank's memory, such as a collective's own block.
double local_rate(const System& system, Mover mover, double correction);

}  // namespace fusesim
