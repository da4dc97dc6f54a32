#include "fusesim/models/collectives/collectives.hpp"

#include "fusesim/models/collectives/collective_call.hpp"

namespace fusesim {
namespace {

constexpr int root = 0;

/// Sends a block to all ranks, and waits for theirs.
void share(Call& call, int from, const Region& source, const Region& target) {
  const Flag arrived = call.builder().shared_flag();
  call.move(from == everyone ? "reduce, share" : "share block",
            {.from = from, .to = everyone, .source = source, .target = target, .notify = arrived});
  call.wait({arrived, call.builder().ranks()});
}

void sum_from_all(Call& call, const Region& source, const Region& target) {
  await_inputs(call);
  call.move("sum from all", {everyone, call.builder().rank(), source, target});
}

/// Each rank writes its blocks to their owners, who add them, where otherwise the owners would read them.
void sum_by_writing(Call& call, const Blocks& in, const Region& out) {
  Builder& b = call.builder();
  const Region slots = b.scratch_like("written by peers", in(0), b.ranks());
  const auto slot = [&](int writer, int owner) {
    return in(owner).in(slots).with_rows(in(owner).rows.shifted(writer * slots.rows.size() / b.ranks()));
  };
  const Flag arrived = b.shared_flag();
  std::vector<Region> terms(b.ranks());
  for (int step = 0; step < b.ranks(); ++step) {
    const int owner = b.peer(step);
    b.then(call.lane(0), "write block",
           call.by_method({.from = b.rank(),
                           .to = owner,
                           .source = in(owner),
                           .target = slot(b.rank(), owner),
                           .notify = arrived,
                           .interleaved = true}));
    terms[step] = slot(step, b.rank());
  }
  call.wait({arrived, b.ranks()});
  b.then(call.lane(0), "add blocks", Sum{std::move(terms), out});
}

/// The owner keeps its exact block, so ranks end with different results.
void share_quantised(Call& call, const Region& own) {
  Builder& b = call.builder();
  const Flag arrived = b.shared_flag();
  Transfer transfer = call.by_method({.from = b.rank(),
                                      .to = everyone,
                                      .source = own,
                                      .target = own,
                                      .notify = arrived,
                                      .scale_block = call.aiter().scale_block});
  transfer.dtype = call.subject().aiter.gather_dtype.value();
  transfer.extra_bytes = own.elements() / transfer.scale_block * size_of(DType::fp16);
  b.then(call.lane(0), "share quantised block", transfer);
  call.wait({arrived, b.ranks()});
}

/// The two halves of an algorithm in which ranks pass blocks on to each other, rather than each reaching all at once.
struct Halves {
  std::vector<Region> (*reduce)(Call&, const Blocks&) = nullptr;
  void (*gather)(Call&, const Blocks&) = nullptr;
};

/// Every algorithm has a case, so that the compiler asks for a new one's.
Halves halves_of(const Call& call) {
  switch (call.algorithm()) {
    case Algorithm::ring:
      return {ring_reduce, ring_gather};
    case Algorithm::hierarchical:
      return {hierarchical_reduce, hierarchical_gather};
    case Algorithm::halving_doubling:
      return {halving_reduce, doubling_gather};
    case Algorithm::pat:
      return {pat_reduce, pat_gather};
    case Algorithm::library:
    case Algorithm::one_shot:
    case Algorithm::two_shot:
    case Algorithm::multimem:
    case Algorithm::tree:
    case Algorithm::aiter:
      break;
  }
  return {};
}

void reduce_in_steps(Call& call, const Halves& halves, const Blocks& in, const Region& out) {
  const int me = call.builder().rank();
  const std::vector<Region> landings = halves.reduce(call, in);
  call.move("own block", {me, me, in(me), out, box_in(in(me), landings)});
}

double elements_of(const Builder& b, const Blocks& blocks) {
  double elements = 0;
  for (int owner = 0; owner < b.ranks(); ++owner) elements += blocks(owner).elements();
  return elements;
}

/// All other ranks, in an order in which few of them meet at one peer.
std::vector<int> peers_in_turn(const Builder& b) {
  const Placement placement = b.placement();
  std::vector<int> peers;
  peers.reserve(b.ranks());
  for (int step = 1; step < b.ranks(); ++step) peers.push_back(b.partner(step));
  if (placement.is_even()) return peers;
  // The ranks of a node have the same peers elsewhere, so each begins at another of them.
  const auto elsewhere = std::stable_partition(
      peers.begin(), peers.end(), [&](int peer) { return placement.node_of(peer) == placement.node_of(b.rank()); });
  std::rotate(elsewhere, elsewhere + b.rank() % placement.ranks_per_node % (peers.end() - elsewhere), peers.end());
  return peers;
}

/// An all-reduce may cut its data anywhere, so it takes the side that divides more evenly, and deals the blocks out so
/// that those of one message lie side by side.
Blocks any_blocks(const Call& call, const Region& whole) {
  Builder& b = call.builder();
  const bool rows_divide = whole.rows.size() % b.ranks() == 0;
  const bool columns_divide = whole.columns.size() % b.ranks() == 0;
  const bool by_rows = rows_divide || (!columns_divide && whole.rows.size() > whole.columns.size());
  return [&b, whole, by_rows, algorithm = call.algorithm(), levels = call.hierarchy()](int owner) {
    if (algorithm == Algorithm::hierarchical) owner = hierarchical_block(levels, owner);
    if (algorithm == Algorithm::halving_doubling) owner = halving_block(b.ranks(), owner);
    return by_rows ? whole.with_rows(b.shard(whole.rows, owner)) : whole.with_columns(b.shard(whole.columns, owner));
  };
}

}  // namespace

Blocks row_blocks(Builder& b, const Region& whole) {
  return [&b, whole](int owner) { return whole.with_rows(b.shard(whole.rows, owner)); };
}

std::vector<Contribution> sum_over(Group group, const Region& input, double factor) {
  std::vector<Contribution> all;
  for (const int rank : group) all.push_back({.rank = rank, .input = input, .factor = factor});
  return all;
}

void all_gather(Builder& b, const Channel& channel, const Region& own, const Blocks& out) {
  Call call(b, channel, Collective::all_gather, elements_of(b, out));
  const Halves halves = halves_of(call);
  if (halves.gather == nullptr) return share(call, b.rank(), call.reachable(own), out(b.rank()));
  call.move("own block", {b.rank(), b.rank(), own, out(b.rank())});
  halves.gather(call, out);
}

void reduce_scatter(Builder& b, const Channel& channel, const Blocks& in, const Region& out) {
  Call call(b, channel, Collective::reduce_scatter, elements_of(b, in));
  const Halves halves = halves_of(call);
  if (halves.reduce == nullptr) return sum_from_all(call, call.reachable(in)(b.rank()), out);
  reduce_in_steps(call, halves, in, out);
}

void all_reduce(Builder& b, const Channel& channel, const Region& input, const Region& out) {
  Call call(b, channel, Collective::all_reduce, input.elements());
  const Region in = call.reachable(input);
  if (call.algorithm() == Algorithm::one_shot) return sum_from_all(call, in, out);
  if (call.algorithm() == Algorithm::tree) return tree_all_reduce(call, in, out);
  const Blocks in_blocks = any_blocks(call, in);
  const Blocks out_blocks = any_blocks(call, out);
  const Region own = out_blocks(b.rank());
  if (const Halves halves = halves_of(call); halves.reduce != nullptr) {
    reduce_in_steps(call, halves, in_blocks, own);
    halves.gather(call, out_blocks);
  } else if (call.algorithm() == Algorithm::two_shot) {
    call.aiter().write_mode ? sum_by_writing(call, in_blocks, own) : sum_from_all(call, in_blocks(b.rank()), own);
    call.aiter().scale_block > 0 ? share_quantised(call, own) : share(call, b.rank(), own, own);
  } else {
    await_inputs(call);
    share(call, everyone, in_blocks(b.rank()), own);
  }
}

void all_to_all(Builder& b, const Channel& channel, const Blocks& in, const Blocks& landing) {
  Call call(b, channel, Collective::all_to_all, elements_of(b, in));
  const int me = b.rank();
  const Flag arrived = b.shared_flag();
  call.move("own block", {me, me, in(me), landing(me)});

  // A rank has one NIC, so its sends to other nodes take turns, beside those inside the node.
  const Placement placement = b.placement();
  const int lanes = all_to_all_lanes(b.system(), placement);
  for (int index = 1; index < lanes + (placement.nodes() > 1 ? 1 : 0); ++index)
    b.order(channel.stream, call.lane(index), /*pacing=*/b.is_input(in(me)));

  int on_node = 0;
  for (const int peer : peers_in_turn(b)) {
    const bool leaves = placement.node_of(peer) != placement.node_of(me);
    Transfer send =
        call.by_method({.from = me, .to = peer, .source = in(peer), .target = landing(peer), .notify = arrived});
    send.pipelined = true;
    if (leaves && placement.ranks_per_node > 1) send.sms = 0;
    b.then(call.lane(leaves ? lanes : on_node++ % lanes), "send", send);
  }
  call.wait({arrived, b.ranks() - 1});
}

void send_recv(Builder& b, const Channel& channel, const Region& in, const Region& out) {
  Call call(b, channel, Collective::send_recv, in.elements());
  const Flag arrived = b.shared_flag();
  call.move("send", {.from = b.rank(), .to = b.peer(1), .source = in, .target = out, .notify = arrived});
  call.wait({arrived});
}

void broadcast(Builder& b, const Channel& channel, const Region& data) {
  Call call(b, channel, Collective::broadcast, data.elements());
  b.break_symmetry();
  const int me = b.rank();
  const Flag arrived = b.shared_flag();
  const bool chain = call.algorithm() == Algorithm::ring;
  const bool sends = me == root || (chain && b.peer(1) != root);
  if (me != root) call.wait({.flag = arrived, .streamed = sends});
  if (sends) {
    call.move("send",
              {.from = me, .to = chain ? b.peer(1) : everyone, .source = data, .target = data, .notify = arrived});
  }
}

void reduce(Builder& b, const Channel& channel, const Region& in, const Region& out) {
  Call call(b, channel, Collective::reduce, in.elements());
  b.break_symmetry();
  const int me = b.rank();
  const Flag arrived = b.shared_flag();
  if (call.algorithm() != Algorithm::ring) {
    if (me != root) return b.then(channel.stream, "input ready", Signal{root, arrived});
    call.wait({arrived, b.ranks() - 1});
    return call.move("sum from all", {everyone, root, in, out});
  }

  // A chain from the last rank down to the root.
  const Region received = in.in(b.scratch_like("received", in));
  if (me == b.ranks() - 1) return call.move("reduce step", {me, me - 1, in, received, {}, false, arrived});
  call.wait({.flag = arrived, .streamed = true});
  if (me == root) return call.move("own block", {me, me, in, out, {received}});
  call.move("reduce step", {me, me - 1, in, received, {received}, false, arrived});
}

}  // namespace fusesim
