#include "fusesim/sim/engine/routes.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/models/hardware/transfer_cost.hpp"
#include "fusesim/models/schedule/builder.hpp"

namespace fusesim::engine {
namespace {

constexpr size_t most_route_entries = 32'000'000;

/// Packs two ranks (or `everyone`) and a small kind into one key.
int64_t key_of(int first, int second, int kind) {
  constexpr int64_t ranks = most_ranks + 2;
  return (kind * ranks + first + 1) * ranks + second + 1;
}

}  // namespace

Routes::Routes(const System& system, Placement placement, int period, bool with_memory, Plan& plan)
    : system_(system),
      placement_(placement),
      period_(period),
      pods_(pods_of(system, placement)),
      with_memory_(with_memory && system.device.memory_bandwidth != unlimited),
      plan_(plan) {}

double Routes::capacity_of(Part part, int rank, int simulated_ranks) const {
  const int ranks_on_node = placement_.ranks_on(placement_.node_of(rank));
  if (part == Part::memory) return system_.device.memory_rate();
  if (part == Part::mesh_link) return mesh_link_rate(system_, placement_);
  if (part == Part::package_link) return package_rate(system_);
  if (part == Part::switch_out || part == Part::switch_in) return system_.link.rate();
  if (part < Part::nic_out) return port_rate(system_, placement_, ranks_on_node);
  if (part < Part::pod_out) return system_.network.rate() * (part < Part::node_out ? 1 : ranks_on_node);
  // A node that stands for all of its pod has its share of the uplinks.
  const int in_pod = std::min(pods_->ranks, placement_.ranks);
  return pods_->uplink * std::min(simulated_ranks, in_pod) / in_pod;
}

void Routes::pass(Part part, int rank, int mesh_offset) {
  if (part == Part::memory && !with_memory_) return;
  const bool is_inward = part == Part::link_in || part == Part::switch_in || part == Part::nic_in ||
                         part == Part::node_in || part == Part::pod_in;
  if (part != Part::memory && side_ == (is_inward ? Side::sender : Side::receiver)) return;
  const int sharers = part >= Part::pod_out ? pods_->ranks : part >= Part::node_out ? placement_.ranks_per_node : 1;
  const auto [entry, is_new] =
      resources_.try_emplace(key_of(rank % plan_.header.ranks / sharers, mesh_offset, static_cast<int>(part)),
                             static_cast<int32_t>(plan_.capacities.size()));
  plan_.routes.push_back(entry->second);
  if (!is_new) return;

  const char* gauge = part == Part::memory     ? "memory, % busy"
                      : part == Part::link_out ? "link out, % busy"
                      : part == Part::node_out ? "node's NICs out, % busy"
                                               : nullptr;
  gauges_.push_back({gauge, rank % plan_.header.ranks / sharers * sharers});
  plan_.capacities.push_back(capacity_of(part, rank, plan_.header.ranks));
  const Folded folded{capacity_of(part, rank, period_), part == Part::memory   ? Bound::memory
                                                        : part < Part::nic_out ? Bound::link
                                                                               : Bound::network};
  folded_of_.push_back(
      &folded_.try_emplace(key_of(rank % period_ / sharers, mesh_offset, static_cast<int>(part)), folded)
           .first->second);
}

/// Which of its links a rank uses for a peer in its node. A mesh's link counts as its sender's.
int Routes::link_to(int from, int to, bool as_sender) const {
  if (has_packages(system_, placement_)) return from / 2 == to / 2 ? 1 : 0;
  const int on_node = placement_.ranks_on(placement_.node_of(from));
  return as_sender && system_.link.topology == Topology::mesh ? (to - from + on_node) % on_node : 0;
}

void Routes::pass_one_link(int from, int to) {
  const int link = link_to(from, to, /*as_sender=*/true);
  if (system_.link.topology == Topology::mesh) return pass(Part::mesh_link, from, link);
  if (!has_packages(system_, placement_)) return;
  pass(link == 1 ? Part::package_link : Part::switch_out, from);
  if (link == 0) pass(Part::switch_in, to);
}

void Routes::pass_wires(int from, int to, Striping striping, Mover mover) {
  if (from == to) return;
  const bool same_node = placement_.node_of(from) == placement_.node_of(to);
  if (same_node || reaches_nics_by_link(placement_, striping)) {
    pass(Part::link_out, from);
    pass(Part::link_in, to);
  }
  if (same_node) {
    if (keeps_to_one_link(striping)) pass_one_link(from, to);
    return;
  }
  if (striping == Striping::none) {
    pass(Part::nic_out, from);
    pass(Part::nic_in, to);
  }
  pass(Part::node_out, from);
  pass(Part::node_in, to);
  if (pods_) pass_spine(from, to, striping, mover);
}

void Routes::pass_spine(int from, int to, Striping striping, Mover mover) {
  const bool changes_rail = system_.network.topology == Wiring::rail && striping == Striping::none &&
                            (to - from) % placement_.ranks_per_node != 0;
  // The library changes rails inside the node (NCCL's PXN). Any other mover goes through the spine to change rails.
  if (changes_rail && is_library(mover)) pass(Part::link_out, from);
  if (from / pods_->ranks == to / pods_->ranks && (!changes_rail || is_library(mover))) return;
  pass(Part::pod_out, from);
  pass(Part::pod_in, to);
}

void Routes::pass_all(int rank, const Transfer& transfer) {
  const bool in_switch = uses_switch(transfer.mover);
  const Group group = ranks_in(everyone, transfer.group, placement_.ranks);
  if (transfer.from == everyone) {
    for (const int peer : group) {
      pass(Part::memory, peer);
      in_switch ? pass(Part::link_out, peer) : pass_wires(peer, rank, Striping::none, transfer.mover);
    }
    if (in_switch) pass(Part::link_in, rank);
  } else {
    pass(Part::memory, transfer.from);
  }

  if (transfer.to == everyone) {
    if (in_switch) pass(Part::link_out, rank);
    for (const int peer : group) {
      pass(Part::memory, peer);
      in_switch ? pass(Part::link_in, peer) : pass_wires(rank, peer, Striping::none, transfer.mover);
    }
  } else {
    pass(Part::memory, transfer.to);
  }
}

Route Routes::finish(size_t begin) {
  if (plan_.routes.size() > most_route_entries) {
    throw TooLarge(
        "too many pairs of ranks exchange data to simulate; use fewer ranks, sizes that divide evenly among them, or a "
        "ring");
  }
  Route route{static_cast<int32_t>(begin), static_cast<int32_t>(plan_.routes.size() - begin)};
  const auto resources = std::span(plan_.routes).subspan(begin);
  for (const int32_t resource : resources) {
    Folded& folded = *folded_of_[resource];
    if (const double rate = folded.capacity / ++folded.passes; rate < route.rate) {
      route.rate = rate;
      route.bound = folded.bound;
    }
  }
  for (const int32_t resource : resources) folded_of_[resource]->passes = 0;
  return route;
}

Route Routes::of_kernel(int rank) {
  const auto [entry, is_new] = known_.try_emplace(key_of(rank, rank, -1));
  if (!is_new) return entry->second;
  const size_t begin = plan_.routes.size();
  pass(Part::memory, rank);
  return entry->second = finish(begin);
}

Route Routes::of_transfer(int rank, const Transfer& transfer) {
  const bool pulls = transfer.to == rank;
  const int peer = pulls ? transfer.from : transfer.to;
  const bool both_ways = transfer.from == everyone && transfer.to == everyone;
  int kind = static_cast<int>(transfer.striping);
  for (const bool trait :
       {pulls, both_ways, uses_switch(transfer.mover), is_library(transfer.mover), transfer.accumulate}) {
    kind = 2 * kind + (trait ? 1 : 0);
  }
  // A rank is in one group of each size and stride.
  const std::pair shape{transfer.group.size, transfer.group.stride};
  const auto group = static_cast<int>(std::ranges::find(group_shapes_, shape) - group_shapes_.begin());
  if (group == std::ssize(group_shapes_)) group_shapes_.push_back(shape);
  constexpr int kinds = 128;
  constexpr int most_addends = 1024;
  const auto [entry, is_new] = known_.try_emplace(
      key_of(rank, peer, kind + kinds * (static_cast<int>(transfer.plus.size()) + most_addends * group)));
  if (!is_new) return entry->second;

  const size_t begin = plan_.routes.size();
  pass_all(rank, transfer);
  if (peer != everyone) pass_wires(transfer.from, transfer.to, transfer.striping, transfer.mover);
  // For a local transfer, the measured rate already includes the addend's traffic.
  for (size_t addend = 0; peer != rank && addend < transfer.plus.size(); ++addend) pass(Part::memory, rank);
  if (transfer.accumulate && transfer.to != everyone) pass(Part::memory, transfer.to);
  Route route = finish(begin);
  if (const double rate = rate_within(transfer.group);
      peer != rank && !keeps_to_one_link(transfer.striping) && rate < route.rate) {
    route.rate = rate;
    route.bound = Bound::link;
  }
  // A read from all ranks follows their signals, which have already paid the latency.
  route.latency = pulls && peer == everyone ? Seconds{} : latency(rank, peer, transfer.group);
  route.crosses_nodes = crosses_nodes(rank, peer, transfer.group);
  return entry->second = route;
}

Route Routes::half_of(const Transfer& transfer, bool senders) {
  const int from = transfer.from;
  const int to = transfer.to;
  // Peers that are reached over the same wires share a half.
  const bool leaves = placement_.node_of(from) != placement_.node_of(to);
  int wires = leaves ? 0 : link_to(from, to, senders);
  if (leaves && pods_)
    wires = ((to - from) % placement_.ranks_per_node != 0 ? 1 : 0) + (from / pods_->ranks != to / pods_->ranks ? 2 : 0);
  int kind = 0;
  for (const bool trait : {senders, leaves, from == to, is_library(transfer.mover)}) kind = 2 * kind + (trait ? 1 : 0);
  const auto [entry, is_new] = known_.try_emplace(key_of((senders ? from : to) % plan_.header.ranks, wires, -2 - kind));
  if (!is_new) return entry->second;

  const size_t begin = plan_.routes.size();
  side_ = senders ? Side::sender : Side::receiver;
  pass(Part::memory, senders ? from : to);
  if (from == to) pass(Part::memory, to);
  pass_wires(from, to, Striping::none, transfer.mover);
  side_ = Side::both;
  Route route = finish(begin);
  route.latency = latency(from, to, {});
  route.crosses_nodes = leaves;
  return entry->second = route;
}

Placement Routes::placement_within(Group group) const {
  if (group.empty()) return placement_;
  Placement own = placement_of(group, placement_);
  own.stride *= group.stride;
  return own;
}

double Routes::rate_within(Group group) const {
  const Placement own = placement_within(group);
  if (group.empty() || own.ranks_on(0) == 1 || system_.link.topology == Topology::pcie) return unlimited;
  return port_rate(system_, system_.link.topology == Topology::mesh ? placement_ : own, own.ranks_on(0));
}

bool Routes::crosses_nodes(int from, int to, Group group) const {
  const Group others = ranks_in(to, group, placement_.ranks);
  const int node = placement_.node_of(from);
  return placement_.node_of(others.first) != node || placement_.node_of(others.last()) != node;
}

Seconds Routes::latency(int from, int to, Group group) const {
  if (from == to) return {};
  const Seconds inside = link_latency(system_, placement_within(group));
  if (!crosses_nodes(from, to, group)) return inside;
  const bool on_node_too = to == everyone && placement_.ranks_per_node > 1;
  return std::max(system_.network.latency, on_node_too ? inside : Seconds{});
}

double Routes::overhead(int rank, const Transfer& transfer, const Route& route) const {
  if (transfer.from == rank && transfer.to == rank) return 1;
  return route.crosses_nodes
             ? crossing_overhead(system_, placement_, transfer.mover, transfer.striping, transfer.correction)
             : wire_overhead(system_, transfer.mover, transfer.correction);
}

}  // namespace fusesim::engine
