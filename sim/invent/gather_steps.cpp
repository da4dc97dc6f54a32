#include <fmt/core.h>

#include "fusesim/sim/invent/steps.hpp"

// AllGather + GEMM. In two levels a rank sends its shard to each twin, and passes the twins' shards on in its node.

namespace fusesim::invent {
namespace {

class GatherWriter : RankWriter {
 public:
  using RankWriter::RankWriter;

  void write() {
    enter();
    if (stages_shard()) {
      add(0, "copy own shard where peers can read it", own::Sum{{input(rank, batches.whole)}, gathered(rank)});
      add(0, "barrier", own::Barrier{});
    }
    fork_gemm_streams();
    for (int step = 1; node.size > 1 && step <= design.copy_streams; ++step) follow(copy_stream(step), 0);
    if (twins.size > 1) send_to_twins();
    for (const Batch& batch : batches.all) {
      const bool is_own = design.own_rows_apart && &batch == &batches.all.front();
      if (!is_own) fetch(batch);
      multiply(is_own ? "own rows" : "the rows that came", products_of(batch));
    }
    leave(0);
  }

 private:
  /// A library GEMM's input is an ordinary tensor, so peers cannot pull from it. PyTorch's async-TP pays the same.
  bool stages_shard() const { return design.route == Route::pull && !design.persistent; }
  bool is_to_all() const { return design.route == Route::collective || design.route == Route::multicast; }

  Range shard(int owner) const { return Range{0, space.query().shape().m}.part(owner, space.query().placement.ranks); }
  own::Box gathered(int owner) const { return gathered_.with_rows(shard(owner)); }
  own::Box gathered(int owner, const Slice& slice) const {
    return gathered_.with_rows(batches.rows_of(shard(owner), slice));
  }
  own::Box input(int owner, const Slice& slice) const {
    return input_.with_rows(batches.rows_of({0, shard(owner).size()}, slice));
  }
  /// Where the neighbour `step` places ahead holds the shard that it passes on in that round.
  own::Box source(Turn turn, const Slice& slice) const {
    const int owner = rank_at(turn.round, turn.step);
    return turn.round == 0 && !stages_shard() ? input(owner, slice) : gathered(owner, slice);
  }

  void send_to_twins() {
    follow(stream(Duty::network), 0);
    for (const Batch& batch : batches.all) {
      for (const auto [round, step] : batch.turns) {
        if (round == 0 || step > 0) continue;
        crossing_ends_[round].push_back(batch.slice.rows.end);
        send("send own rows to a twin", {rank, rank_at(-round, 0), input(rank, batch.slice),
                                         gathered(rank, batch.slice), fmt::format("crossed-{}", round)});
      }
    }
  }

  /// How many of a twin's messages hold the slice and all rows before it.
  int crossings(int round, const Slice& slice) const {
    const std::vector<int64_t>& ends = crossing_ends_.at(round);
    return static_cast<int>(std::ranges::lower_bound(ends, slice.rows.end) - ends.begin()) + 1;
  }

  void wait_for_twin(int stream, int round, const Slice& slice) {
    if (round > 0) wait(stream, "wait for a twin's rows", fmt::format("crossed-{}", round), crossings(round, slice));
  }

  std::string relayed_flag(int round, const Slice& slice) const {
    return fmt::format("relayed-{}-{}", round, crossings(round, slice));
  }

  /// Each of the next three functions returns how often `arrived` is raised.
  int share_with_node(int round, const Slice& slice, const std::string& arrived) {
    const int stream = copy_stream(1);
    wait_for_twin(stream, round, slice);
    const own::Box own_rows = source({round, 0}, slice);
    if (design.route == Route::multicast) {
      copy(stream, "multicast rows", {rank, everyone, own_rows, gathered(rank_at(round, 0), slice), arrived});
      return node.size;
    }
    own::AllGather gather{own_rows};
    for (const int member : node) gather.targets.push_back(gathered(rank_at(round, member - rank), slice));
    collective(stream, std::move(gather));
    return 0;
  }

  int push(Turn turn, const Slice& slice, const std::string& arrived) {
    if (turn.step == 0) return 0;
    const int stream = copy_stream(turn.step);
    wait_for_twin(stream, turn.round, slice);
    copy(stream, "push rows to a peer",
         {rank, rank_at(0, -turn.step), source({turn.round, 0}, slice), gathered(rank_at(turn.round, 0), slice),
          arrived});
    return 1;
  }

  int pull(Turn turn, const Slice& slice, const std::string& arrived) {
    if (turn.step == 0) {
      if (turn.round == 0 || node.size == 1) return 0;
      wait_for_twin(stream(Duty::share), turn.round, slice);
      add(stream(Duty::share), "tell the node", own::Signal{everyone, relayed_flag(turn.round, slice), node});
      return 0;
    }
    const int stream = copy_stream(turn.step);
    if (turn.round > 0) wait(stream, "wait for the node", relayed_flag(turn.round, slice), node.size);
    copy(stream, "pull rows from a peer",
         {rank_at(0, turn.step), rank, source(turn, slice), gathered(rank_at(turn.round, turn.step), slice), arrived});
    return 1;
  }

  /// Moves a batch's rows, and holds the next GEMM step until they are here.
  void fetch(const Batch& batch) {
    const std::string arrived = fmt::format("arrived-{}", &batch - batches.all.data());
    const bool shares = is_to_all() && node.size > 1;
    int arrivals = 0;
    for (const Turn turn : batch.turns) {
      if (!shares) {
        arrivals += design.route == Route::pull ? pull(turn, batch.slice, arrived) : push(turn, batch.slice, arrived);
      } else if (turn.step == 1) {
        arrivals += share_with_node(turn.round, batch.slice, arrived);
      }
    }
    for (const Turn turn : batch.turns) {
      if (!shares && turn.step == 0) wait_for_twin(gemm_stream(), turn.round, batch.slice);
    }
    if (design.route == Route::collective) follow(gemm_stream(), copy_stream(1));
    wait(gemm_stream(), "wait for rows", arrived, arrivals);
  }

  std::vector<own::Product> products_of(const Batch& batch) const {
    const auto product = [&](const own::Box& rows, Range place) {
      return own::Product{rows, weight_, out_.with_rows(place)};
    };
    if (is_to_all() && node.size > 1 && batches.all.size() == 1) return {product(gathered_, gathered_.rows)};
    std::vector<own::Product> products;
    products.reserve(batch.turns.size());
    for (const Turn turn : batch.turns) {
      const own::Box rows = gathered(rank_at(turn.round, turn.step), batch.slice);
      products.push_back(product(turn.is_own() ? input(rank, batch.slice) : rows, rows.rows));
    }
    return products;
  }

  own::Box input_ = buffer("input");
  own::Box weight_ = buffer("weight");
  own::Box out_ = buffer("out");
  own::Box gathered_ = buffer("gathered");
  std::map<int, std::vector<int64_t>> crossing_ends_;  ///< The last row of each message from the twin of a round.
};

}  // namespace

void write_gather(OwnSchedule& schedule, const Space& space, const Design& design, const Batches& batches) {
  const Query& query = space.query();
  schedule.scratch("gathered", query.shape().m, query.shape().k, query.dtype);
  for (int rank = 0; rank < schedule.ranks(); ++rank) GatherWriter(schedule, space, design, batches, rank).write();
}

}  // namespace fusesim::invent
