#include <fmt/core.h>

#include <set>

#include "fusesim/sim/invent/steps.hpp"

// GEMM + ReduceScatter and GEMM + AllReduce. A rank collects its node's parts of its own shard, and in two levels of
// its twins' shards, which it sends on once. In an all-reduce a shard belongs to an index in the node: twins add their
// sums up, and each shares the result with its node.

namespace fusesim::invent {
namespace {

bool is_all_reduce(const Space& space) { return space.collective() == Collective::all_reduce; }

/// The library's collectives take contiguous tensors, so a block of columns lands apart and is then copied in place.
/// A persistent kernel is let off, as `wave-group` is.
bool lands_apart(const Design& design) {
  return design.carrier == Carrier::library && design.by_columns && !design.persistent;
}

int64_t longest_shard(const Space& space, const Batches& batches) {
  return divide_up(space.query().shape().m, int64_t{batches.rounds} * batches.steps);
}

class ReductionWriter : RankWriter {
 public:
  using RankWriter::RankWriter;

  void write() {
    if (design.route == Route::add) clear_sums();
    enter();
    fork_gemm_streams();
    for (const Batch& batch : batches.all) {
      const int gemm = gemm_stream();
      const bool is_own = design.own_rows_apart && &batch == &batches.all.back();
      multiply(is_own ? "own rows" : "a chunk", products_of(batch));
      design.route == Route::collective ? reduce_in_node(batch, gemm) : move_parts(batch, gemm);
    }
    wait(last_stream_, "wait for all sums", "shared", shares_);
    leave(last_stream_);
  }

 private:
  /// The parts of a round's shard that are on their way to this rank.
  struct Collection {
    int slices = 0;  ///< The slices that were collected before.
    int parts = 0;
  };

  Range shard(Turn turn) const {
    const int count = batches.rounds * batches.steps;
    return Range{0, partial_.rows.size()}.part(rank_at(turn.round, turn.step) % count, count);
  }
  own::Box partial(Turn turn, const Slice& slice) const {
    return {partial_.buffer, batches.rows_of(shard(turn), slice), slice.columns};
  }
  /// The same part of a shard in a buffer that has a slot for each of several.
  own::Box slot(const std::string& name, int index, Turn turn, const Slice& slice) const {
    const Range rows = Range{0, shard(turn).size()}.shifted(index * longest_shard(space, batches));
    return {name, batches.rows_of(rows, slice), slice.columns};
  }
  /// Where the collector of `turn`'s shard keeps the part from the rank `sender` places before it. With 0, where the
  /// owner keeps the sum from the twin `turn.round` nodes before it.
  own::Box inbox(Turn turn, int sender, const Slice& slice) const {
    return slot("inbox", turn.round * batches.steps + sender - 1, turn, slice);
  }
  own::Box result(Turn turn, const Slice& slice) const {
    return is_all_reduce(space) ? own::Box{"out", partial(turn, slice).rows, slice.columns}
                                : slot("out", 0, turn, slice);
  }
  /// Where a node's sum of a shard lies on its collector.
  own::Box node_sum(Turn turn, const Slice& slice) const {
    const bool is_added_to = design.route == Route::add && !is_all_reduce(space) && turn.round == 0;
    const bool is_final = is_added_to || (twins.size == 1 && !lands_apart(design));
    // The slot is that of the owner's node, since twins must name the same boxes in their collective.
    const int index = twins.index_of(rank_at(turn.round, 0)) % batches.rounds;
    return is_final ? result(turn, slice) : slot("sums", index, turn, slice);
  }

  void clear_sums() {
    for (int round = 0; round < batches.rounds; ++round)
      add(0, "clear the sums", own::Sum{{}, node_sum({round, 0}, batches.whole)}, /*in_kernel=*/round > 0);
  }

  /// Whole shards that lie side by side are one product.
  std::vector<own::Product> products_of(const Batch& batch) const {
    const auto product = [&](Range rows) {
      return own::Product{
          input_.with_rows(rows), weight_.with_rows(batch.slice.columns), {partial_.buffer, rows, batch.slice.columns}};
    };
    const int64_t shards = std::ssize(batch.turns);
    if (batch.slice.rows == batches.whole.rows && shards == int64_t{batches.rounds} * batches.steps)
      return {product(partial_.rows)};
    if (batch.slice.rows == batches.whole.rows && shards == batches.steps && design.order == Order::by_node) {
      const Turn first{batch.turns.front().round, node.first - rank};
      return {product({shard(first).begin, shard({first.round, first.step + node.size - 1}).end})};
    }
    std::vector<own::Product> products;
    products.reserve(shards);
    for (const Turn turn : batch.turns) products.push_back(product(partial(turn, batch.slice).rows));
    return products;
  }

  void reduce_in_node(const Batch& batch, int gemm) {
    const Slice& slice = batch.slice;
    const int stream = last_stream_ = copy_stream(1);
    follow(stream, gemm);
    for (const auto [round, step] : batch.turns) {
      if (step > 0) continue;
      const own::Box sum = node_sum({round, 0}, slice);
      if (batches.steps == 1) {
        collective(stream, own::AllReduce{partial({}, slice), sum});
      } else {
        own::ReduceScatter scatter{.target = sum};
        for (const int member : node) scatter.sources.push_back(partial({round, member - rank}, slice));
        collective(stream, std::move(scatter));
      }
      if (design.order == Order::by_node) pass_on(round, slice, stream, {sum});
    }
    if (lands_apart(design))
      add(stream, "copy the columns in place", own::Sum{{node_sum({}, slice)}, result({}, slice)});
    if (twins.size == 1 || design.order == Order::by_node) return;
    is_all_reduce(space) ? share(slice, stream) : scatter_among_twins(slice, stream);
  }

  void scatter_among_twins(const Slice& slice, int after) {
    own::ReduceScatter scatter{.target = result({}, slice), .group = twins};
    for (const int twin : twins) scatter.sources.push_back(node_sum({(twin - rank) / node.size, 0}, slice));
    follow(last_stream_ = stream(Duty::network), after);
    add(last_stream_, "reduce-scatter among twins", std::move(scatter), /*in_kernel=*/true);
  }

  std::string arrived_flag(int round) { return fmt::format("arrived-{}-{}", round, collections_[round].slices); }

  /// Tells the node that the batch may be pulled. Between library GEMMs that takes a barrier kernel.
  void announce(const Batch& batch, int gemm) {
    const std::string ready = fmt::format("ready-{}", &batch - batches.all.data());
    if (design.persistent) {
      add(gemm, "tell the node", own::Signal{everyone, ready, node});
    } else {
      follow(stream(Duty::copy), gemm);
      add(stream(Duty::copy), "barrier in the node", own::Barrier{node});
    }
    for (const int each : copy_streams_of(batch))
      design.persistent ? wait(each, "wait for the node", ready, node.size) : follow(each, stream(Duty::copy));
  }

  bool moves(Turn turn) const { return turn.step > 0 || design.route == Route::add; }

  std::set<int> copy_streams_of(const Batch& batch) {
    std::set<int> streams;
    for (const Turn turn : batch.turns) {
      if (moves(turn)) streams.insert(copy_stream(turn.step));
    }
    return streams;
  }

  void move_part(Turn turn, const Slice& slice) {
    const int stream = copy_stream(turn.step);
    const std::string arrived = arrived_flag(turn.round);
    ++collections_[turn.round].parts;
    if (design.route == Route::pull) {
      const Turn collected{turn.round, 0};
      copy(stream, "pull a part from a peer",
           {rank_at(0, -turn.step), rank, partial(collected, slice), inbox(collected, turn.step, slice), arrived});
    } else if (design.route == Route::push) {
      copy(stream, "push a part to its owner",
           {rank, rank_at(0, turn.step), partial(turn, slice), inbox(turn, turn.step, slice), arrived});
    } else {
      copy(stream, "add a part into its owner",
           {rank, rank_at(0, turn.step), partial(turn, slice), node_sum(turn, slice), arrived, /*accumulate=*/true});
    }
  }

  void move_parts(const Batch& batch, int gemm) {
    const std::set<int> streams = copy_streams_of(batch);
    if (design.route != Route::pull) {
      for (const int each : streams) follow(each, gemm);
    } else if (!streams.empty()) {
      announce(batch, gemm);
    }
    for (const Turn turn : batch.turns) {
      if (moves(turn)) move_part(turn, batch.slice);
    }
    // The shard that a rank collects is the last of its node to be multiplied.
    for (const auto [round, step] : batch.turns) {
      if (step == 0) collect(round, batch.slice, gemm, &batch == &batches.all.back());
    }
  }

  void collect(int round, const Slice& slice, int gemm, bool is_last) {
    const Turn turn{round, 0};
    const int stream = round > 0 ? this->stream(Duty::network) : is_last ? gemm : this->stream(Duty::finish);
    std::vector<own::Box> terms{node_sum(turn, slice)};
    if (design.route != Route::add) {
      follow(stream, gemm);
      terms = {partial(turn, slice)};
      for (int sender = 1; sender < node.size; ++sender) terms.push_back(inbox(turn, sender, slice));
    }
    wait(stream, "wait for the node's parts", arrived_flag(round), collections_[round].parts);
    collections_[round] = {collections_[round].slices + 1};
    if (!is_all_reduce(space)) return pass_on(round, slice, stream, std::move(terms));
    if (design.route != Route::add) add(stream, "add the parts up", own::Sum{std::move(terms), node_sum({}, slice)});
    share(slice, stream);
  }

  /// In a reduce-scatter, sends the sum of `terms` to the twin that owns it, or adds the twins' sums to it.
  void pass_on(int round, const Slice& slice, int after, std::vector<own::Box> terms) {
    const Turn turn{round, 0};
    const bool adds = design.route == Route::add;
    if (round > 0) {
      follow(stream(Duty::network), after);
      ++crossings_[round];
      return send("send the node's sum to a twin", {.from = rank,
                                                    .to = rank_at(round, 0),
                                                    .source = terms.front(),
                                                    .target = adds ? result(turn, slice) : inbox(turn, 0, slice),
                                                    .notify = fmt::format("crossed-{}", round),
                                                    .accumulate = adds,
                                                    .plus = {terms.begin() + 1, terms.end()}});
    }
    last_stream_ = design.route == Route::collective ? stream(Duty::finish) : after;
    follow(last_stream_, after);
    for (int sender = 1; sender < twins.size; ++sender) {
      wait(last_stream_, "wait for a twin's sum", fmt::format("crossed-{}", sender), crossings_[sender]);
      terms.push_back(slot("inbox", sender * batches.steps - 1, turn, slice));
    }
    if (!adds) add(last_stream_, "add the parts up", own::Sum{std::move(terms), result({}, slice)});
  }

  /// The second half of an all-reduce.
  void share(const Slice& slice, int after) {
    const own::Box sum = result({}, slice);
    if (twins.size > 1) {
      follow(stream(Duty::network), after);
      after = stream(Duty::network);
      add(after, "all-reduce among twins", own::AllReduce{node_sum({}, slice), sum, twins}, design.persistent);
    }
    follow(last_stream_ = stream(Duty::share), after);
    if (design.route == Route::collective) {
      own::AllGather gather{sum};
      for (const int member : node) gather.targets.push_back(result({0, member - rank}, slice));
      collective(last_stream_, std::move(gather));
    } else if (design.carrier != Carrier::copy_engine || space.engines_multicast()) {
      copy(last_stream_, "multicast the sum", {rank, everyone, sum, sum, "shared"});
      shares_ += node.size;
    } else {
      for (int step = 1; step < node.size; ++step)
        copy(last_stream_, "push the sum to a peer", {rank, rank_at(0, step), sum, sum, "shared"});
      shares_ += node.size - 1;
    }
  }

  own::Box input_ = buffer("input");
  own::Box weight_ = buffer("weight");
  own::Box partial_ = buffer("partial");
  std::map<int, Collection> collections_;
  std::map<int, int>
      crossings_;  ///< The sums sent to the twin of each round, which are as many as have been sent here.
  int shares_ = 0;
  int last_stream_ = 0;
};

}  // namespace

void write_reduction(OwnSchedule& schedule, const Space& space, const Design& design, const Batches& batches) {
  const auto [m, n, k] = space.query().shape();
  const int64_t rows = longest_shard(space, batches);
  const int slots = batches.rounds * batches.steps - 1;
  const bool has_parts = design.route == Route::push || design.route == Route::pull;
  schedule.scratch("partial", m, n);
  if (slots > 0 && (has_parts || (design.route == Route::collective && design.order == Order::by_node)))
    schedule.scratch("inbox", slots * rows, n);
  if (design.two_levels || lands_apart(design)) schedule.scratch("sums", batches.rounds * rows, n);
  for (int rank = 0; rank < schedule.ranks(); ++rank) ReductionWriter(schedule, space, design, batches, rank).write();
}

}  // namespace fusesim::invent
