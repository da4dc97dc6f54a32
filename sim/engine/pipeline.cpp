#include "fusesim/sim/engine/pipeline.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <valarray>

namespace fusesim::engine {
namespace {

using Work = Action::Work;

/// How often each rank runs each pass, rank after rank, and last the time of the step.
using Totals = std::valarray<double>;

/// Walks every pipeline rank through its actions.
class Flow {
 public:
  Flow(const Outline& outline, std::span<const double> times, const std::vector<int64_t>& counts,
       std::vector<PipelineEvent>* events = nullptr)
      : outline_(outline),
        pipeline_(outline.pipeline),
        times_(times),
        events_(events),
        ranks_(pipeline_.ranks),
        totals_(ranks_.size() * times.size() + 1) {
    for (size_t index = 0; index < counts.size(); ++index)
      kinds_.insert(kinds_.end(), counts[index], &outline.micro_batches[index]);
    inputs_.resize(2 * kinds_.size() * pipeline_.stages());
    for (int number = 0; number < pipeline_.ranks; ++number) {
      Rank& rank = ranks_[number];
      rank.number = number;
      rank.actions = pipeline_.actions_of(number, std::ssize(kinds_));
      for (size_t index = 0; index < rank.actions.size(); ++index)
        rank.last_of_stage[rank.actions[index].stage] = index;
      if (pipeline_.trains) gather_weights(rank);
      input_of(rank.actions.front()).wanted = rank.clock;
    }
  }

  Totals run() && {
    for (bool moved = true; std::exchange(moved, false);) {
      for (Rank& rank : ranks_) {
        while (advance(rank)) moved = true;
      }
    }
    for (const Rank& rank : ranks_) {
      if (!rank.is_done) throw std::logic_error("the pipeline's actions wait for each other");
      totals_[totals_.size() - 1] = std::max(totals_[totals_.size() - 1], rank.clock);
    }
    return std::move(totals_);
  }

 private:
  struct Rank {
    int number = 0;
    std::vector<Action> actions;
    std::map<int, size_t> last_of_stage;
    size_t next = 0;
    bool is_done = false;
    double clock = 0;
    std::array<double, 2> wires{};   ///< When its last send in each direction ends.
    double replicas = 0;             ///< When its traffic with its replicas ends.
    std::map<int, double> gathered;  ///< When the weights come of each stage that has not begun.
  };

  /// When an action's input is ready to leave its sender, and when the action is ready for it.
  struct Input {
    std::optional<double> made;
    std::optional<double> wanted;
  };

  struct Send {
    double start = 0;
    double end = 0;
    size_t pass = 0;
  };

  static int direction_of(const Action& action) { return action.work == Work::forward ? 1 : -1; }

  /// The action on the neighbouring stage that reads this one's result, or with -1 that gives its input.
  std::optional<Action> neighbour(Action action, int side) const {
    action.stage += side * direction_of(action);
    const bool exists = action.work != Work::weights && Range{0, pipeline_.stages()}.contains(action.stage);
    return exists ? std::optional(action) : std::nullopt;
  }

  Input& input_of(const Action& action) {
    return inputs_[2 * (action.micro_batch * pipeline_.stages() + action.stage) +
                   (action.work == Work::forward ? 0 : 1)];
  }

  size_t send_pass_to(const Action& action) const {
    const int earlier = std::min(action.stage, action.stage - direction_of(action));
    const int from = pipeline_.rank_of(earlier, action.micro_batch);
    return kinds_[action.micro_batch]->sends[pipeline_.is_dual() && action.micro_batch % 2 == 1 ? from - 1 : from];
  }

  /// The send of an action's input, once that is known. An action without one has an empty send.
  std::optional<Send> send_to(const std::optional<Action>& action) {
    if (!action || !neighbour(*action, -1)) return Send{};
    const auto [made, wanted] = input_of(*action);
    if (!made || (pipeline_.has_blocking_sends() && !wanted)) return std::nullopt;
    const double start = pipeline_.has_blocking_sends() ? std::max(*made, wanted.value_or(0)) : *made;
    return Send{start, start + times_[send_pass_to(*action)], send_pass_to(*action)};
  }

  void note(PipelineEvent event) {
    if (events_ != nullptr) events_->push_back(std::move(event));
  }

  /// Notes the send of an action's input, as its reader or its sender sees it.
  void note_send(PipelineEvent::Kind kind, const Rank& rank, const std::optional<Action>& reader, const Send& send) {
    const std::optional<Action> sender = reader ? neighbour(*reader, -1) : std::nullopt;
    if (!reader || !sender) return;
    const Action& other = kind == PipelineEvent::Kind::receive ? *sender : *reader;
    note({kind,
          rank.number,
          send.start,
          send.end,
          {*reader},
          {},
          {},
          pipeline_.rank_of(other.stage, other.micro_batch)});
  }

  void note_actions(const Rank& rank, double start, std::span<const Action> actions, std::optional<size_t> pair) {
    std::vector<StagePass> passes;
    passes.reserve(actions.size());
    for (const Action& action : actions)
      passes.push_back({pass_of(action), action.stage, action.work != Work::forward});
    note(
        {PipelineEvent::Kind::actions, rank.number, start, rank.clock, {actions.begin(), actions.end()}, passes, pair});
  }

  double& runs_of(const Rank& rank, size_t pass) { return totals_[rank.number * times_.size() + pass]; }

  /// Holds the rank until a transfer ends. Only the time in which that runs counts for it.
  void wait_for(Rank& rank, const Send& send) {
    if (const double held = send.end - std::max(rank.clock, send.start); held > 0 && times_[send.pass] > 0)
      runs_of(rank, send.pass) += held / times_[send.pass];
    rank.clock = std::max(rank.clock, send.end);
  }

  void work(Rank& rank, size_t pass) {
    ++runs_of(rank, pass);
    rank.clock += times_[pass];
  }

  /// Queues a pass of traffic among the replicas, and returns when it ends.
  double among_replicas(Rank& rank, PipelineEvent::Kind kind, int stage, double earliest) {
    const bool sums = kind == PipelineEvent::Kind::sum;
    const size_t pass = sums ? outline_.sums[stage] : outline_.gathers[stage];
    const double start = std::max(rank.replicas, earliest);
    const double end = rank.replicas = start + times_[pass];
    if (!outline_.hides_replicas) {
      note({kind, rank.number, start, end, {}, {{pass, stage, sums}}});
      work(rank, pass);
      return end;
    }
    // The pass holds the stage's own work too, so the event is only what the traffic adds before or after that.
    const Work last = pipeline_.splits_backward() ? Work::weights : Work::backward;
    const size_t plain = sums ? kinds_.back()->pass_of(last, stage) : kinds_.front()->pass_of(Work::forward, stage);
    const double added = std::max(times_[pass] - times_[plain], 0.0);
    note({kind, rank.number, sums ? end - added : start, sums ? end : start + added});
    return end;
  }

  /// Holds the rank until `end`, for traffic that made its pass `plain` into `with_traffic`. As far as that explains
  /// the wait, the one counts in place of the other.
  void wait_for_replicas(Rank& rank, double end, size_t plain, size_t with_traffic) {
    const double added = times_[with_traffic] - times_[plain];
    if (end <= rank.clock) return;
    const double share = added > 0 ? std::min({(end - rank.clock) / added, 1.0, runs_of(rank, plain)}) : 0;
    runs_of(rank, plain) -= share;
    runs_of(rank, with_traffic) += share;
    rank.clock = end;
  }

  void gather_weights(Rank& rank) {
    for (const int stage : pipeline_.stages_on(rank.number))
      rank.gathered[stage] = among_replicas(rank, PipelineEvent::Kind::gather, stage, rank.clock);
  }

  /// The two copies of a stage in DualPipe share its optimiser.
  void finish(Rank& rank) {
    rank.is_done = true;
    if (!pipeline_.trains) return;
    for (const int stage : outline_.hides_replicas ? std::vector<int>{} : pipeline_.stages_on(rank.number))
      among_replicas(rank, PipelineEvent::Kind::sum, stage, rank.clock);
    wait_for_replicas(rank, rank.replicas, pass_of(rank.actions.back()), outline_.sums[rank.actions.back().stage]);
    const double start = rank.clock;
    std::vector<StagePass> passes;
    for (int stage = rank.number; stage < pipeline_.stages(); stage += pipeline_.ranks) {
      work(rank, outline_.updates[stage]);
      passes.push_back({outline_.updates[stage], stage, /*runs_backwards=*/true});
    }
    note({PipelineEvent::Kind::update, rank.number, start, rank.clock, {}, passes});
  }

  size_t pass_of(const Action& action) const { return kinds_[action.micro_batch]->pass_of(action.work, action.stage); }

  void run_together(Rank& rank, std::span<const Action> actions) {
    const double start = rank.clock;
    const bool is_pair = actions.size() > 1 && actions[0].work == Work::forward;
    const auto pair = is_pair ? outline_.pairs.find({pass_of(actions[0]), pass_of(actions[1])}) : outline_.pairs.end();
    if (pair != outline_.pairs.end()) {
      work(rank, pair->second);
    } else {
      for (const Action& action : actions) work(rank, pass_of(action));
    }
    if (const auto gathered = rank.gathered.extract(actions[0].stage))
      wait_for_replicas(rank, gathered.mapped(), pass_of(actions[0]), outline_.gathers[actions[0].stage]);
    if (events_ != nullptr)
      note_actions(rank, start, actions, pair != outline_.pairs.end() ? std::optional(pair->second) : std::nullopt);
    for (const Action& action : actions) {
      hand_on(rank, action, is_pair ? start : rank.clock);
      if (outline_.hides_replicas && rank.last_of_stage[action.stage] == rank.next)
        among_replicas(rank, PipelineEvent::Kind::sum, action.stage, rank.clock - times_[pass_of(action)]);
      ++rank.next;
    }
  }

  /// A pair sends each result while its other half still computes, so that may leave as early as `earliest`.
  void hand_on(Rank& rank, const Action& action, double earliest) {
    const std::optional<Action> reader = neighbour(action, 1);
    if (!reader) return;
    const double time = times_[send_pass_to(*reader)];
    double& wire = rank.wires.at(
        pipeline_.rank_of(reader->stage, action.micro_batch) == (rank.number + 1) % pipeline_.ranks ? 0 : 1);
    const double start = pipeline_.has_blocking_sends() ? rank.clock : std::max({wire, earliest, rank.clock - time});
    input_of(*reader).made = start;
    wire = start + time;
  }

  /// Ends the rank's sends, and runs its next actions or at last its update.
  bool advance(Rank& rank) {
    if (rank.is_done) return false;
    const auto first = rank.actions.begin() + static_cast<std::ptrdiff_t>(rank.next);
    const auto last = std::ranges::find(first, rank.actions.end(), false, &Action::joins_next);
    const std::span<const Action> actions(first, last == rank.actions.end() ? last : last + 1);
    const bool has_sent = pipeline_.has_blocking_sends() && rank.next > 0;
    // A blocking send goes with one action, so there is room for it.
    std::array<std::optional<Send>, 3> sends{Send{}, Send{}, Send{}};
    if (has_sent) sends.back() = send_to(neighbour(first[-1], 1));
    for (size_t index = 0; index < actions.size(); ++index) sends.at(index) = send_to(actions[index]);
    if (std::ranges::count(sends, false, &std::optional<Send>::has_value) > 0) return false;
    if (events_ != nullptr && has_sent)
      note_send(PipelineEvent::Kind::send, rank, neighbour(first[-1], 1), sends.back().value());
    for (size_t index = 0; events_ != nullptr && index < actions.size(); ++index)
      note_send(PipelineEvent::Kind::receive, rank, actions[index], sends.at(index).value());

    std::ranges::sort(sends, {}, [](const std::optional<Send>& send) { return send.value().start; });
    for (const std::optional<Send>& send : sends) wait_for(rank, send.value());
    actions.empty() ? finish(rank) : run_together(rank, actions);
    if (rank.next < rank.actions.size() && rank.actions[rank.next].work != Work::weights)
      input_of(rank.actions[rank.next]).wanted = rank.clock;
    return true;
  }

  const Outline& outline_;
  const Pipeline& pipeline_;
  std::span<const double> times_;
  std::vector<PipelineEvent>* events_;
  std::vector<const MicroBatches*> kinds_;  ///< Indexed by micro-batch.
  std::vector<Rank> ranks_;
  std::vector<Input> inputs_;
  Totals totals_;
};

/// A full pipeline repeats itself every few micro-batches, so a long run of them adds its mean time for each. This many
/// are a whole number of its rounds, and without virtual stages a multiple of every period up to 8.
int64_t stride_of(const Pipeline& pipeline) {
  constexpr int64_t usual = 840;
  if (pipeline.virtual_stages == 1 && !pipeline.is_dual()) return usual;
  const int64_t rounds = int64_t{2} * pipeline.ranks;
  return divide_up(usual / pipeline.virtual_stages, rounds) * rounds;
}

Totals fill_and_drain(const Outline& outline, std::span<const double> times) {
  const int64_t stride = stride_of(outline.pipeline);
  const std::vector<int64_t> counts = walked_counts(outline, stride + int64_t{4} * outline.pipeline.ranks, stride);
  const Totals walked = Flow(outline, times, counts).run();
  Totals totals = walked;
  for (size_t index = 0; index < counts.size(); ++index) {
    const int64_t left_out = outline.micro_batches[index].count - counts[index];
    if (left_out == 0) continue;
    std::vector<int64_t> fewer = counts;
    fewer[index] -= stride;
    totals += (walked - Flow(outline, times, fewer).run()) * real(left_out / stride);
  }
  return totals;
}

/// A round takes as long as the busiest stage works, or as one micro-batch needs to pass all stages. A stage sends and
/// receives at once.
Totals one_round(const Outline& outline, std::span<const double> times) {
  const int stages = outline.pipeline.ranks;
  Totals totals(stages * times.size() + 1);
  Totals busy(stages);
  double& round = totals[totals.size() - 1];
  for (const MicroBatches& kind : outline.micro_batches) {
    double latency = 0;
    for (const size_t send : kind.sends) latency += times[send];
    for (int stage = 0; stage < stages; ++stage) {
      std::vector passes{kind.pass_of(Work::forward, stage)};
      latency += times[passes.front()];
      if (stages > 1)
        passes.push_back(std::ranges::max(kind.sends[std::max(stage, 1) - 1], kind.sends[std::min(stage, stages - 2)],
                                          {}, [&](size_t pass) { return times[pass]; }));
      for (const size_t pass : passes) {
        totals[stage * times.size() + pass] += real(kind.count);
        busy[stage] += real(kind.count) * times[pass];
      }
    }
    round = std::max({round, latency, busy.max()});
  }
  return totals;
}

}  // namespace

PipelineTime time_pipeline(const Outline& outline, std::span<const double> pass_times) {
  const Totals totals = outline.loops ? one_round(outline, pass_times) : fill_and_drain(outline, pass_times);
  const auto runs_on = [&](int rank) { return std::begin(totals) + rank * std::ssize(pass_times); };
  std::vector<double> working(pass_times.begin(), pass_times.end());
  for (const MicroBatches& kind : outline.micro_batches) {
    for (const size_t send : kind.sends) working[send] = 0;
  }
  const auto time_on = [&](int rank, std::span<const double> times) {
    return std::inner_product(times.begin(), times.end(), runs_on(rank), 0.0);
  };
  int busiest = 0;
  for (int rank = 1; rank < outline.pipeline.ranks; ++rank) {
    if (time_on(rank, working) > time_on(busiest, working)) busiest = rank;
  }
  const double time = totals[totals.size() - 1];
  return {.time = time,
          .bubble = outline.pipeline.ranks > 1 ? std::max(time - time_on(busiest, pass_times), 0.0) : 0,
          .runs = {runs_on(busiest), runs_on(busiest + 1)}};
}

std::vector<int64_t> walked_counts(const Outline& outline, int64_t least, int64_t stride) {
  std::vector<int64_t> counts;
  counts.reserve(outline.micro_batches.size());
  for (const MicroBatches& kind : outline.micro_batches)
    counts.push_back(kind.count <= least ? kind.count : least + (kind.count - least) % stride);
  return counts;
}

std::vector<PipelineEvent> walk_pipeline(const Outline& outline, std::span<const double> pass_times,
                                         const std::vector<int64_t>& counts) {
  std::vector<PipelineEvent> events;
  Flow(outline, pass_times, counts, &events).run();
  return events;
}

}  // namespace fusesim::engine
