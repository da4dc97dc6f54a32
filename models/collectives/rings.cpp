#include "fusesim/models/collectives/collective_call.hpp"

// The ring over all ranks, and the hierarchy of a ring inside each node and rings across the nodes.

namespace fusesim {
namespace {

constexpr int most_timed_ring_steps = 128;

struct Ring {
  int size = 0;
  int place = 0;  ///< This rank's position in the ring.
  int next = 0;   ///< The rank that this one sends to.
  Striping striping = Striping::none;
  std::function<Boxes(int place)> owned;
  int period = 1;  ///< Its kinds of hop repeat after so many.

  Boxes behind(int steps) const { return owned((place + size - steps) % size); }
};

/// One block can stand for others only if all are about as large. The first and the last differ most.
bool merges_steps(const Call& call, const Ring& ring) {
  constexpr double nearly = 0.99;
  if (call.builder().wants_promises() || ring.size <= std::min(call.most_steps(), most_timed_ring_steps)) return false;
  return call.most_steps() < most_timed_ring_steps ||
         ring.owned(ring.size - 1).front().elements() >= nearly * ring.owned(0).front().elements();
}

/// Calls `send(step, times)` for each of the ring's messages, and waits for the one that comes meanwhile. For timing,
/// a long ring's messages each stand for several steps. Those of one period stand for equally many, so that a block
/// still meets each kind of hop as often as it really does.
void go_round(Call& call, const Ring& ring, Flag arrived, const auto& send) {
  const int periods = (ring.size - 1) / ring.period;
  const int timed =
      merges_steps(call, ring)
          ? std::min(periods, std::max(std::min(call.most_steps(), most_timed_ring_steps) / ring.period, 2))
          : periods;
  for (int step = 0, message = 0; step < ring.size - 1; ++message) {
    const int period = message / ring.period;
    const int times = period < timed ? static_cast<int>(Range{0, periods}.part(period, timed).size()) : 1;
    send(step, times);
    call.wait({arrived, message + 1});
    step += times;
  }
}

/// Passes blocks round the ring, starting with the rank's own.
void gather(Call& call, const Ring& ring) {
  const Flag arrived = call.builder().shared_flag();
  go_round(call, ring, arrived, [&](int step, int times) {
    call.send("gather step", {ring.next, ring.behind(step), {}, {}, arrived, ring.striping, times});
  });
}

/// Each block goes round the ring, takes on every rank's part, and ends at its owner. The landing buffer is added to
/// `addends`.
void reduce(Call& call, const Ring& ring, std::string_view landing, std::vector<Region>& addends) {
  if (ring.size == 1) return;
  const Flag arrived = call.builder().shared_flag();
  const Region received = call.builder().scratch_like(landing, ring.behind(0).front());
  go_round(call, ring, arrived, [&](int step, int times) {
    call.send("reduce step", {ring.next, ring.behind(step + 1), received, addends, arrived, ring.striping, times});
    if (step == 0) addends.push_back(received);
  });
}

Ring ring_of_all_ranks(const Call& call, const Blocks& blocks) {
  const Builder& b = call.builder();
  return {b.ranks(),
          b.rank(),
          b.peer(1),
          call.method().striping,
          [&blocks](int owner) { return Boxes{blocks(owner)}; },
          b.placement().nodes() > 1 ? b.placement().ranks_per_node : 1};
}

/// A rank owns the blocks of all ranks that have its place in their node.
Ring inside_node(const Call& call, const Blocks& blocks) {
  const Builder& b = call.builder();
  const Placement levels = call.hierarchy();
  const int on_node = levels.ranks_on(0);
  const int place = b.rank() % on_node;
  return {on_node, place, b.rank() - place + (place + 1) % on_node, call.method().striping,
          [&blocks, on_node, nodes = levels.nodes()](int owner) { return boxes_of(blocks, owner, nodes, on_node); }};
}

/// The ring of the ranks that share this rank's index in their nodes. Each sends over its own NIC.
Ring across_nodes(const Call& call, const Blocks& blocks) {
  const Builder& b = call.builder();
  const int on_node = call.hierarchy().ranks_on(0);
  return {call.hierarchy().nodes(), b.rank() / on_node, b.peer(on_node), Striping::none,
          [&blocks, on_node, place = b.rank() % on_node](int node) { return Boxes{blocks(node * on_node + place)}; }};
}

}  // namespace

std::vector<Region> ring_reduce(Call& call, const Blocks& in) {
  std::vector<Region> addends;
  reduce(call, ring_of_all_ranks(call, in), "received", addends);
  return addends;
}

void ring_gather(Call& call, const Blocks& out) { gather(call, ring_of_all_ranks(call, out)); }

int hierarchical_block(Placement placement, int rank) {
  return rank % placement.ranks_per_node * placement.nodes() + placement.node_of(rank);
}

std::vector<Region> hierarchical_reduce(Call& call, const Blocks& in) {
  std::vector<Region> addends;
  reduce(call, inside_node(call, in), "received", addends);
  reduce(call, across_nodes(call, in), "received from nodes", addends);
  return addends;
}

void hierarchical_gather(Call& call, const Blocks& out) {
  gather(call, across_nodes(call, out));
  gather(call, inside_node(call, out));
}

}  // namespace fusesim
