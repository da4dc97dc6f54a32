#include <fmt/core.h>

#include "fusesim/models/collectives/collective_call.hpp"
#include "fusesim/models/collectives/tree_cost.hpp"
#include "fusesim/models/hardware/transfer_cost.hpp"

// All-reduce over two binary trees, such that a leaf of one is an inner vertex of the other. Each sums half of the data
// on its way up and hands the sum down again. Bytes are forwarded as they arrive, so every edge has a stream of its
// own.

namespace fusesim {
namespace {

/// Trees cannot be folded. Past this many ranks, more than `check` and `run` take, their closed form stands for them.
constexpr int most_ranks_in_a_simulated_tree = 256;

/// A child's place among those of its parent, and so its landing buffer and its stream.
enum Slot : uint8_t { left, right, chain, slots };

/// The streams of one tree. The streams that send down come first, by slot; the switch reuses the chain's stream.
enum Lane : uint8_t { to_switch = chain, up = slots, from_switch, lanes };

struct Vertex {
  std::optional<int> parent;
  Slot slot = left;
  std::array<std::optional<int>, slots> children;
};

/// The tree in which a vertex stands as high as its lowest set bit, so that a subtree is a run of neighbours.
Vertex in_order_vertex(int place, int count) {
  const int height = place == 0 ? 1 << log2_up(count) : place & -place;
  Vertex vertex;
  if (place > 0) {
    const int next_up = place + height;
    const bool is_left = next_up % (4 * height) == 2 * height && next_up < count;
    vertex = {is_left ? next_up : place - height, is_left ? left : right};
  }
  if (place > 0 && height > 1) vertex.children[left] = place - height / 2;
  int reach = height / 2;
  while (reach > 0 && place + reach >= count) reach /= 2;
  if (reach > 0) vertex.children[right] = place + reach;
  return vertex;
}

/// A rank's vertex in a tree of `count` ranks, `stride` apart. The second tree is the first one mirrored, or for an odd
/// count shifted by one.
Vertex vertex_of(int rank, int tree, int count, int stride) {
  const auto moved = [&](int place, int by) {
    if (tree == 0) return place;
    return count % 2 == 0 ? count - 1 - place : (place + count + by) % count;
  };
  Vertex vertex = in_order_vertex(moved(rank / stride, -1), count);
  const auto to_rank = [&](std::optional<int>& place) {
    if (place) place = moved(*place, 1) * stride + rank % stride;
  };
  to_rank(vertex.parent);
  for (std::optional<int>& child : vertex.children) to_rank(child);
  return vertex;
}

/// The first rank of each node is in the tree, and the others hang below it in a chain.
Vertex vertex_with_chain(Placement placement, int rank, int tree) {
  if (placement.nodes() == 1) return vertex_of(rank, tree, placement.ranks, 1);
  const int place = rank % placement.ranks_per_node;
  Vertex vertex =
      place == 0 ? vertex_of(rank, tree, placement.nodes(), placement.ranks_per_node) : Vertex{rank - 1, chain};
  if (place + 1 < placement.ranks_on(placement.node_of(rank))) vertex.children[chain] = rank + 1;
  return vertex;
}

Region part_of(const Region& whole, int index, int count) {
  return whole.rows.size() % count == 0 || whole.rows.size() > whole.columns.size()
             ? whole.with_rows(whole.rows.part(index, count))
             : whole.with_columns(whole.columns.part(index, count));
}

class Tree {
 public:
  Tree(Call& call, int number)
      : call_(call),
        b_(call.builder()),
        number_(number),
        cost_(tree_cost(b_.system(), call.subject(), call.method())),
        risen_(b_.shared_flag()),
        fallen_(b_.shared_flag()) {}

  void with_chains(const Region& in, const Region& out) {
    const Vertex vertex = vertex_with_chain(b_.placement(), b_.rank(), number_);
    b_.order(call_.lane(0), lane(up), /*pacing=*/b_.is_input(in));
    pass_up_and_down(vertex, in, out, 0);
    result_ = {fallen_};
  }

  /// The switch sums the rank's block over its node, and later multicasts the total.
  void through_switch(const Region& in, const Region& out, Group node, Flag ready) {
    const int on_node = node.size;
    const Region node_sum = in.in(b_.scratch_like("sum of node", in));
    const Region total = in.in(b_.scratch_like("total", in));
    const Flag shared = b_.shared_flag();
    b_.then(lane(from_switch), "wait for peer", Wait{ready, on_node});
    move(from_switch, "sum from node",
         {.from = everyone, .to = b_.rank(), .source = in, .target = node_sum, .notify = risen_, .group = node});
    pass_up_and_down(vertex_of(b_.rank(), number_, b_.placement().nodes(), on_node), node_sum, total, 1);
    await(to_switch, fallen_, 1);
    move(to_switch, "share in node",
         {.from = b_.rank(), .to = everyone, .source = total, .target = out, .notify = shared, .group = node});
    result_ = {shared, on_node};
  }

  const Wait& result() const { return result_; }

 private:
  Stream lane(int index) const { return call_.lane(1 + number_ * lanes + index); }

  void await(int on, Flag flag, int count) {
    if (count > 0) b_.then(lane(on), "wait for peer", Wait{.flag = flag, .count = count, .streamed = true});
  }

  void move(int on, std::string_view label, Transfer transfer) {
    transfer = call_.by_method(std::move(transfer));
    transfer.most_rate = cost_.rate;
    if (transfer.from != transfer.to) transfer.fill = cost_.fill;
    // The call's SMs serve all edges, and are counted on the two that lead up.
    transfer.sms = on == up ? (transfer.sms + 1) / 2 : 0;
    b_.then(lane(on), label, std::move(transfer));
  }

  /// `awaited` is the number of signals, besides the children's, that announce that `own` is ready.
  void pass_up_and_down(const Vertex& vertex, const Region& own, const Region& total, int awaited) {
    const int me = b_.rank();
    std::array<Region, slots> landings;
    std::vector<Region> addends;
    for (int slot = 0; slot < slots; ++slot) {
      landings.at(slot) = own.in(b_.scratch_like(fmt::format("from child {}", slot), own));
      if (vertex.children.at(slot)) addends.push_back(landings.at(slot));
    }
    await(up, risen_, awaited + static_cast<int>(addends.size()));
    if (vertex.parent) {
      move(up, "up the tree", {me, *vertex.parent, own, landings.at(vertex.slot), addends, false, risen_});
    } else {
      move(up, "sum at the root", {me, me, own, total, addends, false, fallen_});
    }
    for (int slot = 0; slot < slots; ++slot) {
      const std::optional<int> child = vertex.children.at(slot);
      if (!child) continue;
      await(slot, fallen_, 1);
      move(slot, "down the tree", {.from = me, .to = *child, .source = total, .target = total, .notify = fallen_});
    }
  }

  Call& call_;
  Builder& b_;
  int number_;
  TreeCost cost_;
  Flag risen_;
  Flag fallen_;
  Wait result_;
};

/// A local copy that stands in for the trees. It takes as long and holds their SMs, but loads no wire.
void stand_in(Call& call, const Region& in, const Region& out) {
  const Builder& b = call.builder();
  const TreeCost cost = tree_cost(b.system(), call.subject(), call.method());
  Transfer copy{b.rank(), b.rank(), in, out};
  copy.fill = cost.path;
  if (cost.flow > Seconds{}) copy.most_rate = call.subject().bytes / cost.flow.count();
  call.move("tree", copy);
}

}  // namespace

void tree_all_reduce(Call& call, const Region& in, const Region& out) {
  Builder& b = call.builder();
  if (b.ranks() > most_ranks_in_a_simulated_tree) return stand_in(call, in, out);
  b.break_symmetry();
  std::array trees{Tree(call, 0), Tree(call, 1)};
  if (uses_switch(call.method().mover)) {
    const int on_node = b.placement().ranks_per_node;
    const int place = b.rank() % on_node;
    const Group node{b.rank() - place, on_node};
    const Flag ready = b.shared_flag();
    b.then(call.lane(0), "input ready", Signal{everyone, ready, node});
    for (int tree = 0; tree < 2; ++tree) {
      trees.at(tree).through_switch(part_of(in, 2 * place + tree, 2 * on_node),
                                    part_of(out, 2 * place + tree, 2 * on_node), node, ready);
    }
  } else {
    for (int tree = 0; tree < 2; ++tree) trees.at(tree).with_chains(part_of(in, tree, 2), part_of(out, tree, 2));
  }
  for (const Tree& tree : trees) call.wait(tree.result());
}

}  // namespace fusesim
