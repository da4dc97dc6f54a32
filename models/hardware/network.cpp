#include "fusesim/models/hardware/network.hpp"

#include <algorithm>

#include "fusesim/models/hardware/transfer_cost.hpp"

namespace fusesim {
namespace {

/// A ring has as many NICs as its smallest node.
int nics_of(Placement placement, Striping striping) {
  return striping == Striping::none ? 1 : placement.ranks_on(placement.nodes() - 1);
}

double link_rate_to_nics(const System& system, Placement placement, Striping striping) {
  return reaches_nics_by_link(placement, striping) ? port_rate(system, placement, placement.ranks_on(0)) : unlimited;
}

}  // namespace

std::optional<Pods> pods_of(const System& system, Placement placement) {
  const ScaleOut& network = system.network;
  if (network.oversubscription == 1 || placement.nodes() == 1) return std::nullopt;
  const int groups_a_node = placement.stride / placement.nodes_apart;
  const int nics = system.link.ranks == most_ranks ? placement.ranks_per_node * groups_a_node : system.link.ranks;
  const bool by_rail = network.topology == Wiring::rail;
  const int nodes = std::max((by_rail ? network.leaf_ports : network.leaf_ports / nics) / placement.nodes_apart, 1);
  // In a fat tree, idle NICs leave their share of the uplinks to the others. An idle rail's uplinks are wasted.
  const double ports = by_rail ? placement.ranks_per_node : static_cast<double>(nics) / groups_a_node;
  return Pods{std::min(nodes, placement.nodes()) * placement.ranks_per_node,
              nodes * ports * network.rate() / network.oversubscription};
}

double spine_rate(const System& system, Placement placement, int senders) {
  const auto pods = pods_of(system, placement);
  return pods && pods->ranks < placement.ranks ? pods->uplink / std::min(senders, pods->ranks) : unlimited;
}

int period_of(const System& system, Placement placement) {
  if (placement.nodes() == 1) {
    if (!has_packages(system, placement) || placement.ranks <= 2) return 1;
    return placement.ranks % 2 == 0 ? 2 : placement.ranks;
  }
  const auto pods = pods_of(system, placement);
  if (!pods || pods->ranks >= placement.ranks) return placement.ranks_per_node;
  return placement.ranks % pods->ranks == 0 ? pods->ranks : placement.ranks;
}

bool reaches_nics_by_link(Placement placement, Striping striping) {
  return striping != Striping::rails && nics_of(placement, striping) > 1;
}

double crossing_rate(const System& system, Placement placement, Striping striping) {
  return std::min(nics_of(placement, striping) * system.network.rate(), link_rate_to_nics(system, placement, striping));
}

double crossing_overhead(const System& system, Placement placement, Mover mover, Striping striping, double correction) {
  const double by_nics = nics_of(placement, striping) * system.network.rate() * system.mover(mover).network_efficiency;
  const double by_link =
      link_rate_to_nics(system, placement, striping) / wire_overhead(system, mover, 1) * system.library.ring_efficiency;
  return std::max(1.0, correction * crossing_rate(system, placement, striping) / std::min(by_nics, by_link));
}

}  // namespace fusesim
