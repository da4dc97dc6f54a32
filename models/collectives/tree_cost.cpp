#include "fusesim/models/collectives/tree_cost.hpp"

#include <algorithm>
#include <cmath>

#include "fusesim/models/hardware/network.hpp"
#include "fusesim/models/hardware/transfer_cost.hpp"

namespace fusesim {
namespace {

/// The edges out of the busiest of `vertices`: three as an inner vertex of one tree, and one as a leaf of the other.
int edges_out(int vertices) { return std::min(vertices, 4); }

double edge_rate(const System& system, Placement placement, const Method& method) {
  const int on_node = placement.ranks_on(0);
  const bool by_switch = uses_switch(method.mover);
  const double inner = wire_overhead(system, method.mover, method.correction);
  const double outer = crossing_overhead(system, placement, method.mover, method.striping, method.correction);

  // A link of a chain carries both trees both ways. The switch reads from and writes to a port once for every block.
  const int port_load = by_switch               ? 2 * (on_node + 1)
                        : on_node == 2          ? 2
                        : placement.nodes() > 1 ? 4
                                                : edges_out(on_node);
  const int memory_passes = 16 + (by_switch ? 4 * on_node + 4 : 0);
  double rate = std::min({on_node > 1 ? port_rate(system, placement, on_node) / (inner * port_load) : unlimited,
                          system.device.memory_rate() / (std::max(inner, outer) * memory_passes),
                          local_rate(system, method.mover, method.correction) / 2, sm_rate(system, method.sms) / 2});
  if (placement.nodes() > 1) {
    const double wires = std::min(crossing_rate(system, placement, method.striping),
                                  spine_rate(system, placement, by_switch ? on_node : 1));
    rate = std::min(rate, wires / (outer * edges_out(placement.nodes())));
  }
  return by_switch ? rate : rate * system.library.tree_efficiency;
}

}  // namespace

TreeCost tree_cost(const System& system, const CollectiveCall& call, const Method& method) {
  const Placement placement = call.placement;
  const MoverModel& mover = system.mover(method.mover);
  const bool by_switch = uses_switch(method.mover);
  const int on_node = placement.ranks_on(0);
  const int outer_hops = 2 * log2_up(placement.nodes());
  const int inner_hops = by_switch ? 2 : placement.nodes() == 1 ? 2 * log2_up(on_node) : 2 * (on_node - 1);
  const int hops = inner_hops + outer_hops;
  const Seconds latency =
      (hops * mover.step + outer_hops * (mover.network_step + system.network.latency)) * method.correction +
      inner_hops * system.link.latency * (by_switch ? 1 : method.correction);

  TreeCost cost{.rate = edge_rate(system, placement, method)};
  cost.flow = Seconds(call.bytes / (by_switch ? 2 * on_node : 2) / cost.rate);
  // With the best number of chunks a pipeline takes (sqrt(latency) + sqrt(flow))^2. A chunk is no larger than the
  // message, nor than the library's buffers.
  const Seconds best(2 * std::sqrt(latency.count() * cost.flow.count()));
  cost.fill = std::min({best / hops, cost.flow * (hops - 1) / hops, system.library.chunk_time * method.correction});
  cost.path = latency + hops * cost.fill + (by_switch ? Seconds{} : system.overlap.signal);
  return cost;
}

}  // namespace fusesim
