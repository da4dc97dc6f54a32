#pragma once

#include <unordered_map>

#include "fusesim/models/hardware/network.hpp"
#include "fusesim/models/schedule/schedule.hpp"
#include "fusesim/sim/engine/lowering.hpp"

namespace fusesim::engine {

struct Route {
  int32_t begin = 0;
  int32_t size = 0;
  double rate = unlimited;  ///< The rate of the route's narrowest resource.
  Bound bound = Bound::compute;
  Seconds latency{};
  bool crosses_nodes = false;
};

/// Knows the machine's wiring. Adds to a plan the resources that flows pass, as they are first needed.
class Routes {
 public:
  /// Simulated rank r stands for every rank that equals r modulo the plan's ranks, and shares their resources. If the
  /// schedule repeats every `period` ranks, a route gets the rate that it would have when folded to `period` ranks.
  Routes(const System& system, Placement placement, int period, bool with_memory, Plan& plan);

  Route of_kernel(int rank);
  Route of_transfer(int rank, const Transfer& transfer);

  /// The sender's resources in a transfer between two ranks if `senders` is true, or else the receiver's.
  Route half_of(const Transfer& transfer, bool senders);

  /// The latency of a message between two ranks. If `to` is `everyone`, it is the latency to the farthest rank.
  Seconds latency(int from, int to, Group group) const;

  /// The bytes that a transfer puts on its route for each byte of payload.
  double overhead(int rank, const Transfer& transfer, const Route& route) const;

  const std::vector<Gauge>& gauges() const { return gauges_; }

  Bound outermost_tier() const { return placement_.nodes() > 1 ? Bound::network : Bound::link; }

 private:
  enum class Part : uint8_t {
    memory,
    link_out,
    link_in,
    mesh_link,
    package_link,
    switch_out,
    switch_in,
    nic_out,
    nic_in,
    node_out,
    node_in,
    pod_out,
    pod_in
  };

  /// The resources that folding merges into one.
  struct Folded {
    double capacity = 0;
    Bound bound = Bound::link;
    int passes = 0;
  };

  enum class Side : uint8_t { both, sender, receiver };

  void pass(Part part, int rank, int mesh_offset = 0);
  void pass_one_link(int from, int to);
  int link_to(int from, int to, bool as_sender) const;
  void pass_wires(int from, int to, Striping striping, Mover mover);
  void pass_spine(int from, int to, Striping striping, Mover mover);
  Placement placement_within(Group group) const;
  /// The rate limit within a group, whose rings can use only the links among its own ranks.
  double rate_within(Group group) const;
  bool crosses_nodes(int from, int to, Group group) const;
  double capacity_of(Part part, int rank, int simulated_ranks) const;
  void pass_all(int rank, const Transfer& transfer);
  Route finish(size_t begin);

  const System& system_;
  Placement placement_;
  int period_;
  std::optional<Pods> pods_;
  bool with_memory_;
  Plan& plan_;
  std::unordered_map<int64_t, int32_t> resources_;
  std::unordered_map<int64_t, Folded> folded_;
  std::vector<Folded*> folded_of_;  ///< The entry of `folded_` for each resource.
  std::vector<Gauge> gauges_;
  std::unordered_map<int64_t, Route> known_;
  std::vector<std::pair<int, int>> group_shapes_;
  Side side_ = Side::both;  ///< The side whose resources `pass` adds to the route.
};

}  // namespace fusesim::engine
