#include "fusesim/models/schedule/pipeline.hpp"

#include <deque>

#include "fusesim/base/range.hpp"

namespace fusesim {
namespace {

/// Writes a rank's actions, and remembers the weights' gradients that are still to do.
class ActionList {
 public:
  explicit ActionList(const Pipeline& pipeline) : splits_(pipeline.splits_backward()) {}

  void forward(int stage, int64_t micro_batch, bool joins_next = false) {
    actions_.push_back({Action::Work::forward, stage, micro_batch, joins_next});
  }

  void backward(int stage, int64_t micro_batch, bool puts_off_weights) {
    actions_.push_back({Action::Work::backward, stage, micro_batch, splits_ && !puts_off_weights});
    if (!splits_) return;
    const Action weights{Action::Work::weights, stage, micro_batch};
    puts_off_weights ? put_off_.push_back(weights) : actions_.push_back(weights);
  }

  /// Runs the oldest of those, until no more than `left` remain.
  void catch_up(size_t left) {
    for (; put_off_.size() > left; put_off_.pop_front()) actions_.push_back(put_off_.front());
  }
  void catch_up_one() { catch_up(put_off_.size() - 1); }

  std::vector<Action> finish() && {
    catch_up(0);
    return std::move(actions_);
  }

 private:
  bool splits_;
  std::vector<Action> actions_;
  std::deque<Action> put_off_;
};

/// A rank runs some forward passes ahead, and then one forward and one backward pass in turn. With virtual stages,
/// micro-batches pass each of them in rounds of about one a rank. Zero-bubble puts off a gradient of weights for each
/// rank before this one (ZB-1p), and so fills the end of the step.
std::vector<Action> forward_and_backward_in_turn(const Pipeline& pipeline, int rank, int64_t micro_batches) {
  const bool is_gpipe = pipeline.kind == PipelineKind::gpipe;
  const int64_t rounds = is_gpipe ? 1 : std::max<int64_t>(micro_batches / pipeline.ranks, 1);
  std::vector<std::pair<int, int64_t>> turns;
  turns.reserve(micro_batches * pipeline.virtual_stages);
  for (int64_t round = 0; round < rounds; ++round) {
    const Range own = Range{0, micro_batches}.part(round, rounds);
    for (int64_t at = 0; at < own.size() * pipeline.virtual_stages; ++at)
      turns.emplace_back(at / own.size(), own.begin + at % own.size());
  }
  const int64_t later_ranks = pipeline.ranks - 1 - rank;
  const int64_t wanted = pipeline.virtual_stages == 1 && !pipeline.pairs
                             ? later_ranks
                             : 2 * later_ranks + (pipeline.virtual_stages - 1) * divide_up(micro_batches, rounds) +
                                   (pipeline.pairs ? 1 : 0);
  const int64_t count = std::ssize(turns);
  const int64_t ahead = is_gpipe || !pipeline.trains ? count : std::min(wanted, count);

  ActionList list(pipeline);
  for (int64_t turn = 0; turn < count + (pipeline.trains ? ahead : 0); ++turn) {
    if (turn < count)
      list.forward(turns[turn].first * pipeline.ranks + rank, turns[turn].second, pipeline.pairs && turn >= ahead);
    if (turn < ahead) continue;
    const auto [chunk, micro_batch] = turns[turn - ahead];
    list.backward((pipeline.virtual_stages - 1 - chunk) * pipeline.ranks + rank, micro_batch,
                  /*puts_off_weights=*/true);
    list.catch_up(rank);
  }
  return std::move(list).finish();
}

/// The order of DeepSeek's DualPipe. A rank has an early stage for the micro-batches from its own end of the pipeline,
/// and a late one for those from the other end.
class DualPipe {
 public:
  DualPipe(const Pipeline& pipeline, int rank)
      : list_(pipeline),
        ranks_(pipeline.ranks),
        depth_(std::min(rank, ranks_ - 1 - rank)),
        is_mirrored_(rank != depth_) {}

  std::vector<Action> actions(int64_t micro_batches) && {
    const int inner = ranks_ / 2 - 1 - depth_;
    for (int turn = 0; turn < 2 * inner; ++turn) forward(early);
    for (int turn = 0; turn <= depth_; ++turn) {
      forward(early);
      forward(late);
    }
    for (int turn = 0; turn < inner; ++turn) {
      backward(late, /*puts_off_weights=*/true);
      list_.catch_up_one();
      forward(late);
    }
    for (int64_t turn = 0; turn <= micro_batches / 2 - ranks_ + depth_; ++turn) {
      pair(early, late);
      pair(late, early);
    }
    for (int turn = 0; turn < inner; ++turn) {
      backward(late);
      pair(late, early);
    }
    for (int turn = 0; turn < 2 * (depth_ + 1); ++turn)
      backward(turn % 2 == 0 ? late : early, /*puts_off_weights=*/turn > depth_);
    for (int turn = 0; turn < inner; ++turn) {
      list_.catch_up_one();
      backward(early, /*puts_off_weights=*/true);
    }
    return std::move(list_).finish();
  }

 private:
  enum Side : uint8_t { early, late };

  int stage_of(Side side) const { return side == early ? depth_ : ranks_ - 1 - depth_; }
  int64_t next(Side side, std::array<int64_t, 2>& done) const {
    return 2 * done.at(side)++ + ((side == late) != is_mirrored_ ? 1 : 0);
  }

  void forward(Side side, bool joins = false) { list_.forward(stage_of(side), next(side, forwards_), joins); }
  void backward(Side side, bool puts_off_weights = false) {
    list_.backward(stage_of(side), next(side, backwards_), puts_off_weights);
  }
  void pair(Side forwards, Side backwards) {
    forward(forwards, /*joins=*/true);
    backward(backwards);
  }

  ActionList list_;
  int ranks_;
  int depth_;
  bool is_mirrored_;
  std::array<int64_t, 2> forwards_{};
  std::array<int64_t, 2> backwards_{};
};

}  // namespace

std::vector<int> Pipeline::stages_on(int rank) const {
  if (is_dual()) return {std::min(rank, ranks - 1 - rank), std::max(rank, ranks - 1 - rank)};
  std::vector<int> own;
  for (int stage = rank; stage < stages(); stage += ranks) own.push_back(stage);
  return own;
}

std::vector<Action> Pipeline::actions_of(int rank, int64_t micro_batches) const {
  return is_dual() ? DualPipe(*this, rank).actions(micro_batches)
                   : forward_and_backward_in_turn(*this, rank, micro_batches);
}

}  // namespace fusesim
