#include "fusesim/models/hardware/transfer_cost.hpp"

#include <algorithm>
#include <cmath>

namespace fusesim {

bool has_multimem(const System& system, Placement placement) {
  return system.link.multimem && system.link.topology == Topology::switched && placement.nodes() == 1;
}

double mesh_link_rate(const System& system, Placement placement) {
  // A node with no size of its own is as large as the ranks need.
  const int node_size = system.link.ranks == most_ranks ? placement.ranks_on(0) : system.link.ranks;
  return system.link.rate() / std::max(node_size - 1, 1);
}

bool has_packages(const System& system, Placement placement) {
  return system.link.topology == Topology::switched && system.link.package_bandwidth > 0 && placement.stride == 1 &&
         (placement.nodes() == 1 || placement.ranks_per_node % 2 == 0);
}

double port_rate(const System& system, Placement placement, int ranks_on_node) {
  if (has_packages(system, placement)) return package_rate(system) + (ranks_on_node > 2 ? system.link.rate() : 0);
  if (system.link.topology == Topology::switched) return system.link.rate();
  if (system.link.topology == Topology::mesh) return mesh_link_rate(system, placement) * std::max(ranks_on_node - 1, 1);
  // Two cards on PCIe reach each other at their slots' rate.
  const ScaleUp& link = system.link;
  if (ranks_on_node <= 2) return link.rate();
  const double socket_rate =
      ranks_on_node > link.socket_ranks ? std::min(link.between_sockets, link.socket_bandwidth) : link.socket_bandwidth;
  return std::min(link.bandwidth, socket_rate / std::min(ranks_on_node, link.socket_ranks)) * link.efficiency;
}

double peer_rate(const System& system, Placement placement) {
  if (system.link.topology == Topology::mesh) return mesh_link_rate(system, placement);
  const int on_node = placement.ranks_on(0);
  if (has_packages(system, placement) && on_node > 2) return std::min(package_rate(system), system.link.rate());
  return port_rate(system, placement, on_node);
}

double all_peers_rate(const System& system, Placement placement) {
  const int on_node = placement.ranks_on(0);
  if (!has_packages(system, placement) || on_node <= 2) return port_rate(system, placement, on_node);
  // With an odd rank count, the last rank's sibling die is not in the group.
  const int through_switch = on_node - (on_node % 2 == 0 ? 2 : 1);
  return (on_node - 1) * std::min(package_rate(system), system.link.rate() / through_switch);
}

Seconds link_latency(const System& system, Placement placement) {
  const int on_node = placement.ranks_on(0);
  if (has_packages(system, placement) && on_node <= 2) return system.link.package_latency;
  const bool spans_hosts = system.host_ranks > 0 && int64_t{on_node} * placement.stride > system.host_ranks;
  return system.link.latency + (spans_hosts ? system.link.spine_latency : Seconds{});
}

double wire_overhead(const System& system, Mover mover, double correction) {
  return std::max(1.0, correction * system.link.efficiency / system.mover(mover).efficiency);
}

double sm_rate(const System& system, int sms) { return sms > 0 ? sms * system.device.sm_bandwidth : unlimited; }

Seconds sm_time(const System& system, Mover mover, int sms, double bytes, double rows) {
  const MoverModel& model = system.mover(mover);
  return sms == 0 ? Seconds{}
                  : Seconds(bytes / (sm_rate(system, sms) * model.sm_efficiency)) + rows * model.row_time / sms;
}

int default_sms(const System& system, int at_least) {
  if (at_least == 0) return 0;
  // Rounding must not depend on the last bit, or scaling every rate alike could change the count.
  const double to_fill = std::ceil(system.link.rate() / system.device.sm_bandwidth - 1e-9);
  return static_cast<int>(
      std::min(std::max<double>(at_least, to_fill), std::floor(system.device.moving_cores() / 2.0)));
}

double local_rate(const System& system, Mover mover, double correction) {
  const double share = is_library(mover) ? system.library.local_efficiency / correction : 1;
  // Each byte is read and written.
  return system.device.memory_bandwidth * std::min(share, system.device.memory_efficiency) / 2;
}

}  // namespace fusesim
