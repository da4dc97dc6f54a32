#include "fusesim/models/collectives/collective_cost.hpp"

#include <algorithm>
#include <numeric>

#include "fusesim/models/collectives/startup.hpp"
#include "fusesim/models/collectives/tree_cost.hpp"
#include "fusesim/models/hardware/network.hpp"
#include "fusesim/models/hardware/transfer_cost.hpp"

namespace fusesim {
namespace {

/// The terms that the closed forms are made of, for one call and method.
class Terms {
 public:
  Terms(const System& system, const CollectiveCall& call, const Method& method)
      : system_(system),
        placement_(call.placement),
        method_(method),
        overhead_(wire_overhead(system, method.mover, method.correction)),
        on_node_(placement_.ranks_on(0)) {}

  int peers_on_node() const { return on_node_ - 1; }
  int peers_elsewhere() const { return placement_.ranks - on_node_; }

  Seconds step() const { return system_.mover(method_.mover).step * method_.correction; }
  Seconds outer_step() const { return step() + system_.mover(method_.mover).network_step * method_.correction; }
  Seconds latency(const Tier& tier) const { return tier.latency * method_.correction; }
  Seconds inner_latency() const { return link_latency(system_, placement_) * method_.correction; }
  Seconds own_block(double bytes) const {
    return Seconds(bytes / local_rate(system_, method_.mover, method_.correction));
  }

  /// The latency of a message to all ranks.
  Seconds farthest() const {
    return std::max(peers_on_node() > 0 ? link_latency(system_, placement_) : Seconds{},
                    peers_elsewhere() > 0 ? system_.network.latency : Seconds{});
  }

  /// The time to send a message inside the node. Its bytes pass through a rank's memory `passes` times, which limits a
  /// very fast link.
  Seconds on_node(double bytes, int passes) const {
    const double wire = keeps_to_one_link(method_.striping) ? peer_rate(system_, placement_) : port();
    return sending(bytes, std::min(wire, memory(passes)) / overhead_);
  }

  /// The time to send a message to another node, while `senders` ranks of each pod send to another pod.
  Seconds elsewhere(double bytes, int passes, Striping striping, int senders) const {
    const double spine = senders > 0 ? spine_rate(system_, placement_, senders) : unlimited;
    return sending(bytes, std::min({crossing_rate(system_, placement_, striping), spine, memory(passes)}) /
                              crossing_overhead(system_, placement_, method_.mover, striping, method_.correction));
  }

  Seconds inner_hop(double bytes, int passes) const { return step() + inner_latency() + on_node(bytes, passes); }

  /// One hop to another node, over the sender's own NIC.
  Seconds outer_hop(double bytes, int passes, int senders) const {
    return outer_step() + latency(system_.network) + elsewhere(bytes, passes, Striping::none, senders);
  }

  /// A rank exchanges `bytes` with each of its peers at once.
  Seconds with_all(double bytes, int passes) const {
    const int farthest_peers = placement_.ranks - placement_.ranks_on(placement_.nodes() - 1);
    const double nic = std::min(system_.network.rate(), spine_rate(system_, placement_, placement_.ranks));
    const double wires =
        std::max({peers_on_node() / all_peers_rate(system_, placement_), farthest_peers / nic, 1 / memory(passes)});
    const double overhead = peers_elsewhere() == 0 ? overhead_
                                                   : crossing_overhead(system_, placement_, method_.mover,
                                                                       Striping::none, method_.correction);
    return Seconds(bytes * std::max(overhead * wires, (placement_.ranks - 1) / sm_rate(system_, method_.sms)));
  }

  /// Each rank drives `bytes` through the switch, and each port carries that `loads` times.
  Seconds through_switch(double bytes, int loads, int passes) const {
    return sending(bytes, std::min(port() / loads, memory(passes)) / overhead_);
  }

 private:
  double port() const { return port_rate(system_, placement_, on_node_); }
  double memory(int passes) const { return system_.device.memory_rate() / passes; }
  Seconds sending(double bytes, double rate) const {
    return Seconds(bytes / std::min(rate, sm_rate(system_, method_.sms)));
  }

  const System& system_;
  Placement placement_;
  Method method_;
  double overhead_;
  int on_node_;
};

// A block is read and written; from its second hop on, a reduction also reads what it adds.
constexpr int copying = 2;
constexpr int adding = 3;

/// The time of an all-to-all's sends to other nodes. When each node sends to the one `distance` ahead, `distance` nodes
/// of a pod send to another pod.
Seconds sends_elsewhere(const System& system, const CollectiveCall& call, const Terms& terms) {
  const Placement placement = call.placement;
  const double block = call.bytes / placement.ranks;
  const auto pods = pods_of(system, placement);
  const int near_nodes = pods ? std::min(pods->ranks / placement.ranks_per_node, placement.nodes() / 2) - 1 : 0;
  const int near_peers = 2 * near_nodes * placement.ranks_per_node;
  // The ranks of the smallest node have the most peers elsewhere.
  const int peers = placement.ranks - placement.ranks_on(placement.nodes() - 1);
  Seconds time = (peers - near_peers) * terms.elsewhere(block, copying, Striping::none, placement.ranks);
  for (int distance = 1; distance <= near_nodes; ++distance) {
    time += 2 * placement.ranks_per_node *
            terms.elsewhere(block, copying, Striping::none, distance * placement.ranks_per_node);
  }
  return time + peers * terms.outer_step() + terms.latency(system.network);
}

Seconds exchange_time(const System& system, const CollectiveCall& call, const Terms& terms) {
  const bool crosses = terms.peers_elsewhere() > 0;
  if (call.collective == Collective::send_recv) {
    return std::max(terms.peers_on_node() > 0 ? terms.inner_hop(call.bytes, copying) : Seconds{},
                    crosses ? terms.outer_hop(call.bytes, copying, 1) : Seconds{});
  }
  const double block = call.bytes / call.placement.ranks;
  const int lanes = all_to_all_lanes(system, call.placement);
  const auto rounds = static_cast<double>(divide_up(terms.peers_on_node(), lanes));
  const Seconds on_node = (lanes > 1 ? system.overlap.signal : Seconds{}) + terms.inner_latency() +
                          rounds * (terms.step() + terms.on_node(block, copying * lanes));
  return terms.own_block(block) +
         std::max(rounds > 0 ? on_node : Seconds{},
                  crosses ? system.overlap.signal + sends_elsewhere(system, call, terms) : Seconds{});
}

/// A chain that forwards bytes as they arrive pays every hop's latency, but the bytes only once.
Seconds chain_time(const System& system, const CollectiveCall& call, const Method& method, const Terms& terms) {
  const int ranks = call.placement.ranks;
  const int crossings = call.placement.nodes() - 1;
  const bool reduces = call.collective == Collective::reduce;
  const int passes = ranks == 2 ? 1 : reduces ? adding : copying;
  return (ranks - 1 - crossings) * (terms.step() + terms.inner_latency()) +
         crossings * (terms.outer_step() + terms.latency(system.network)) +
         std::max({terms.peers_on_node() > 0 ? terms.on_node(call.bytes, passes) : Seconds{},
                   crossings > 0 ? terms.elsewhere(call.bytes, passes, method.striping, 1) : Seconds{},
                   reduces ? terms.own_block(call.bytes) : Seconds{}});
}

/// The steps that a ring of `ranks` takes. `hop(passes)` is the time of one.
template <typename Hop>
Seconds ring_steps(Collective collective, int ranks, const Hop& hop) {
  if (ranks == 1) return {};
  const Seconds gather = (ranks - 1) * hop(copying);
  const Seconds reduce = hop(copying) + (ranks - 2) * hop(adding);
  if (collective == Collective::all_reduce) return reduce + gather;
  return collective == Collective::all_gather ? gather : reduce;
}

Seconds ring_time(const System& system, const CollectiveCall& call, const Method& method, const Terms& terms) {
  const int ranks = call.placement.ranks;
  const double block = call.bytes / ranks;
  if (terms.peers_elsewhere() == 0) {
    return terms.own_block(block) +
           ring_steps(call.collective, ranks, [&](int passes) { return terms.inner_hop(block, passes); });
  }
  // Every step is paced by the slowest sender. None waits for its message to cross the network, so that latency
  // counts only on a path of steps that follows a block from node to node, through the inner hops between.
  const int steps = (ranks - 1) * (call.collective == Collective::all_reduce ? 2 : 1);
  const int passes = call.collective == Collective::all_gather ? copying : adding;
  const Seconds inner = terms.peers_on_node() > 0 ? terms.inner_hop(block, passes) : Seconds{};
  const Seconds outer = terms.outer_step() + terms.elsewhere(block, passes, method.striping, 1);
  const Seconds pace = std::max(inner, outer);
  const Seconds crossing = outer + terms.latency(system.network) - pace;
  const Seconds through_a_node = crossing + terms.peers_on_node() * (inner - pace);
  const int further_nodes = (steps - 1) / (terms.peers_on_node() + 1);
  return terms.own_block(block) + steps * pace + std::max(crossing, Seconds{}) +
         further_nodes * std::max(through_a_node, Seconds{});
}

/// A ring inside each node, and one across the nodes for each of a node's ranks.
Seconds hierarchical_time(const System& system, const CollectiveCall& call, Method method, const Terms& terms) {
  const Placement levels = hierarchy_of(system, call.placement);
  const int on_node = levels.ranks_on(0);
  const double block = call.bytes / levels.ranks;
  method.striping = Striping::none;
  const Terms between_hosts(system, call, method);
  return terms.own_block(block) +
         ring_steps(call.collective, on_node,
                    [&](int passes) { return terms.inner_hop(call.bytes / on_node, passes); }) +
         ring_steps(call.collective, levels.nodes(), [&](int passes) {
           return call.placement.nodes() > 1 ? terms.outer_hop(block, passes, on_node)
                                             : between_hosts.inner_hop(block, passes);
         });
}

Seconds halving_time(const System& system, const CollectiveCall& call, const Terms& terms) {
  const Placement placement = call.placement;
  const bool all_reduce = call.collective == Collective::all_reduce;
  const auto pods = pods_of(system, placement);
  Seconds time{};
  for (int group = placement.ranks; group > 1; group = (group + 1) / 2) {
    const int half = (group + 1) / 2;
    const int distance = all_reduce && is_power_of_two(placement.ranks) ? placement.ranks / group : half;
    // In an odd group, one rank serves two partners.
    const double bytes = call.bytes * (group % 2 == 0 ? half : group - 1) / placement.ranks;
    const bool crosses =
        distance >= placement.ranks_per_node ||
        (placement.nodes() > 1 && !is_power_of_two(placement.ranks) && placement.ranks_per_node % group != 0);
    time += crosses ? terms.outer_hop(bytes, copying, pods && distance >= pods->ranks ? pods->ranks : 0)
                    : terms.inner_hop(bytes, copying);
  }
  return terms.own_block(call.bytes / placement.ranks) + (all_reduce ? 2 : 1) * time;
}

/// The step over `distance` ranks carries the blocks that lie an odd multiple of that behind.
Seconds pat_time(const System& system, const CollectiveCall& call, const Terms& terms) {
  const int ranks = call.placement.ranks;
  const auto pods = pods_of(system, call.placement);
  Seconds time = terms.own_block(call.bytes / ranks);
  for (int distance = 1; distance < ranks; distance *= 2) {
    const double bytes = call.bytes / ranks * static_cast<double>(divide_up(ranks - distance, int64_t{2} * distance));
    time += terms.outer_step() + terms.latency(system.network) +
            std::max(terms.elsewhere(bytes, copying, Striping::none, pods ? distance : 0),
                     Seconds(bytes / pat_rate(system)));
  }
  return time;
}

Seconds direct_time(const CollectiveCall& call, const Method& method, const Terms& terms) {
  const bool all_reduce = call.collective == Collective::all_reduce;
  const bool whole = is_rooted(call.collective) || (all_reduce && method.algorithm == Algorithm::one_shot);
  const double bytes = call.bytes / (whole ? 1 : call.placement.ranks);
  const Seconds shot = (terms.peers_elsewhere() > 0 ? terms.outer_step() : terms.step()) + terms.farthest() +
                       terms.with_all(bytes, is_rooted(call.collective) ? 2 : call.placement.ranks + 1);
  return all_reduce && !whole ? 2 * shot : shot;
}

Seconds multimem_time(const CollectiveCall& call, const Terms& terms) {
  const int ranks = call.placement.ranks;
  const Seconds shot = terms.step() + terms.farthest();
  if (is_rooted(call.collective)) return shot + terms.through_switch(call.bytes, 1, 2);
  if (call.collective != Collective::all_reduce)
    return shot + terms.through_switch(call.bytes / ranks, ranks, ranks + 1);
  return shot + terms.farthest() + terms.through_switch(call.bytes / ranks, ranks + 1, 2 * ranks);
}

Seconds time_after_startup(const System& system, const CollectiveCall& call, const Method& method, const Terms& terms) {
  if (is_exchange(call.collective)) return exchange_time(system, call, terms);
  switch (method.algorithm) {
    case Algorithm::ring:
      return is_rooted(call.collective) ? chain_time(system, call, method, terms)
                                        : ring_time(system, call, method, terms);
    case Algorithm::tree: {
      const TreeCost tree = tree_cost(system, call, method);
      return tree.path + tree.flow;
    }
    case Algorithm::halving_doubling:
      return halving_time(system, call, terms);
    case Algorithm::hierarchical:
      return hierarchical_time(system, call, method, terms);
    case Algorithm::pat:
      return pat_time(system, call, terms);
    case Algorithm::multimem:
      return multimem_time(call, terms);
    case Algorithm::library:
    case Algorithm::aiter:
    case Algorithm::one_shot:
    case Algorithm::two_shot:
      break;
  }
  return direct_time(call, method, terms);
}

}  // namespace

const std::string& name_of(Collective collective) {
  static const std::vector<std::string> names{"all-reduce", "all-gather", "reduce-scatter", "all-to-all",
                                              "broadcast",  "reduce",     "send-recv"};
  return names.at(static_cast<size_t>(collective));
}

const std::vector<std::string>& algorithm_names() {
  static const std::vector<std::string> names{"library",  "ring", "one-shot",         "two-shot",
                                              "multimem", "tree", "halving-doubling", "hierarchical",
                                              "aiter",    "pat"};
  return names;
}

const std::string& name_of(Algorithm algorithm) { return algorithm_names().at(static_cast<size_t>(algorithm)); }

Seconds collective_time(const System& system, const CollectiveCall& call, const Method& method) {
  if (call.placement.ranks == 1) return {};
  const Terms terms(system, call, method);
  return startup_time(system, call, method) + time_after_startup(system, call, method, terms);
}

Placement hierarchy_of(const System& system, Placement placement) {
  // Where the last host is not full, the rings take equal parts of hosts, unless those are too small to pay.
  constexpr int least_ring = 4;
  const int on_a_host = system.host_ranks / placement.stride;
  const int in_a_ring = std::gcd(on_a_host, placement.ranks);
  if (system.library.kind == LibraryKind::hccl && placement.nodes() == 1 && on_a_host > 1 &&
      placement.ranks > on_a_host && in_a_ring >= std::min(least_ring, on_a_host))
    placement.ranks_per_node = in_a_ring;
  return placement;
}

int all_to_all_lanes(const System& system, Placement placement) {
  return system.link.topology == Topology::mesh ? std::max(placement.ranks_on(0) - 1, 1) : 1;
}

}  // namespace fusesim
