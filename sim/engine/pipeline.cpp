#include "fusesim/sim/engine/pipeline.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>
#include <valarray>

namespace fusesim::engine {
namespace {

/// The time that each stage sends or receives, and last the time of the step.
using Totals = std::valarray<double>;

/// Walks every stage through its actions.
class Flow {
 public:
  Flow(const Outline& outline, std::span<const double> times, const std::vector<int64_t>& counts)
      : outline_(outline), times_(times), stages_(outline.micro_batches.front().forward.size()) {
    for (size_t index = 0; index < counts.size(); ++index)
      kinds_.insert(kinds_.end(), counts[index], &outline.micro_batches[index]);
    for (int number = 0; number < std::ssize(stages_); ++number) {
      Stage& stage = stages_[number];
      stage.actions =
          actions_of(number, static_cast<int>(stages_.size()), std::ssize(kinds_), !outline.updates.empty());
      stage.ready.resize(2 * kinds_.size());
      stage.ended.resize(2 * kinds_.size());
      stage.ready[slot_of(stage.actions.front())] = 0;
    }
  }

  Totals run() && {
    for (bool moved = true; std::exchange(moved, false);) {
      for (int stage = 0; stage < std::ssize(stages_); ++stage) {
        while (advance(stage)) moved = true;
      }
    }
    Totals totals(stages_.size() + 1);
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      totals[stage] = stages_[stage].sending;
      totals[stages_.size()] = std::max(totals[stages_.size()], stages_[stage].clock);
    }
    return totals;
  }

 private:
  struct Stage {
    std::vector<Action> actions;
    size_t next = 0;
    double clock = 0;
    double sending = 0;
    // For each action: when the one before it ended, and when it did.
    std::vector<std::optional<double>> ready;
    std::vector<std::optional<double>> ended;
  };

  struct Send {
    double start = 0;
    double end = 0;
  };

  static size_t slot_of(Action action) { return 2 * action.micro_batch + (action.is_backward ? 1 : 0); }
  static int direction_of(Action action) { return action.is_backward ? -1 : 1; }

  /// The send of an action's result, once both stages have got there. At the pipeline's ends it is empty.
  std::optional<Send> send_from(int stage, Action action) const {
    const int receiver = stage + direction_of(action);
    if (std::min(stage, receiver) < 0 || std::max(stage, receiver) >= std::ssize(stages_)) return Send{};
    const std::optional<double> made = stages_[stage].ended[slot_of(action)];
    const std::optional<double> wanted = stages_[receiver].ready[slot_of(action)];
    if (!made || !wanted) return std::nullopt;
    const double start = std::max(*made, *wanted);
    return Send{start, start + times_[kinds_[action.micro_batch]->sends[std::min(stage, receiver)]]};
  }

  /// Ends the stage's sends, and runs its next action or at last its update.
  bool advance(int number) {
    Stage& stage = stages_[number];
    if (stage.next > stage.actions.size()) return false;
    const Action* action = stage.next < stage.actions.size() ? &stage.actions[stage.next] : nullptr;
    const auto out = stage.next > 0 ? send_from(number, stage.actions[stage.next - 1]) : Send{};
    const auto in = action != nullptr ? send_from(number - direction_of(*action), *action) : Send{};
    if (!out || !in) return false;
    const double both = std::max(std::min(out->end, in->end) - std::max(out->start, in->start), 0.0);
    stage.sending += out->end - out->start + in->end - in->start - both;
    stage.clock = std::max({stage.clock, out->end, in->end});
    ++stage.next;
    if (action == nullptr) {
      if (!outline_.updates.empty()) stage.clock += times_[outline_.updates[number]];
      return true;
    }
    const MicroBatches& kind = *kinds_[action->micro_batch];
    stage.clock += times_[(action->is_backward ? kind.backward : kind.forward)[number]];
    stage.ended[slot_of(*action)] = stage.clock;
    if (stage.next < stage.actions.size()) stage.ready[slot_of(stage.actions[stage.next])] = stage.clock;
    return true;
  }

  const Outline& outline_;
  std::span<const double> times_;
  std::vector<const MicroBatches*> kinds_;  ///< Indexed by micro-batch.
  std::vector<Stage> stages_;
};

/// A full pipeline repeats itself every few micro-batches, so a long run of them adds its mean time for each. The
/// stride is a multiple of every period up to 8.
Totals fill_and_drain(const Outline& outline, std::span<const double> times) {
  constexpr int64_t stride = 840;
  const int64_t most = 2 * stride + std::ssize(outline.updates);
  std::vector<int64_t> counts;
  counts.reserve(outline.micro_batches.size());
  for (const MicroBatches& kind : outline.micro_batches) counts.push_back(std::min(kind.count, most));
  const Totals walked = Flow(outline, times, counts).run();
  Totals totals = walked;
  for (size_t index = 0; index < counts.size(); ++index) {
    const int64_t left_out = outline.micro_batches[index].count - counts[index];
    if (left_out == 0) continue;
    std::vector<int64_t> fewer = counts;
    fewer[index] -= stride;
    totals += (walked - Flow(outline, times, fewer).run()) * (real(left_out) / stride);
  }
  return totals;
}

/// The slower of the sends into and out of a stage.
std::optional<size_t> slower_send(const MicroBatches& kind, size_t stage, std::span<const double> times) {
  if (kind.sends.empty()) return std::nullopt;
  return std::ranges::max(kind.sends[std::max<size_t>(stage, 1) - 1],
                          kind.sends[std::min(stage, kind.sends.size() - 1)], {},
                          [&](size_t pass) { return times[pass]; });
}

/// A round takes as long as the busiest stage works, or as one micro-batch needs to pass all stages.
Totals one_round(const Outline& outline, std::span<const double> times) {
  const size_t stages = outline.micro_batches.front().forward.size();
  Totals totals(stages + 1);
  Totals busy(stages);
  for (const MicroBatches& kind : outline.micro_batches) {
    double latency = 0;
    for (const size_t send : kind.sends) latency += times[send];
    for (size_t stage = 0; stage < stages; ++stage) {
      const std::optional<size_t> send = slower_send(kind, stage, times);
      const double sending = real(kind.count) * (send ? times[*send] : 0);
      totals[stage] += sending;
      busy[stage] += sending + real(kind.count) * times[kind.forward[stage]];
      latency += times[kind.forward[stage]];
    }
    totals[stages] = std::max({totals[stages], latency, busy.max()});
  }
  return totals;
}

std::vector<double> runs_on(const Outline& outline, size_t stage) {
  std::vector<double> runs(outline.passes.size());
  for (const MicroBatches& kind : outline.micro_batches) {
    runs[kind.forward[stage]] += real(kind.count);
    if (!kind.backward.empty()) runs[kind.backward[stage]] += real(kind.count);
  }
  if (!outline.updates.empty()) ++runs[outline.updates[stage]];
  return runs;
}

}  // namespace

PipelineTime time_pipeline(const Outline& outline, std::span<const double> pass_times) {
  const Totals totals = outline.loops ? one_round(outline, pass_times) : fill_and_drain(outline, pass_times);
  const size_t stages = totals.size() - 1;
  const auto time_of = [&](const std::vector<double>& runs) {
    return std::inner_product(runs.begin(), runs.end(), pass_times.begin(), 0.0);
  };
  size_t busiest = 0;
  for (size_t stage = 1; stage < stages; ++stage) {
    if (time_of(runs_on(outline, stage)) > time_of(runs_on(outline, busiest))) busiest = stage;
  }
  PipelineTime result{.time = totals[stages], .runs = runs_on(outline, busiest)};
  if (stages == 1) return result;
  result.bubble = std::max(result.time - time_of(result.runs) - totals[busiest], 0.0);
  std::vector<double> sends(outline.passes.size());
  for (const MicroBatches& kind : outline.micro_batches)
    sends[slower_send(kind, busiest, pass_times).value()] += real(kind.count);
  const double one_each = time_of(sends);
  for (size_t pass = 0; one_each > 0 && pass < sends.size(); ++pass)
    result.runs[pass] += sends[pass] * totals[busiest] / one_each;
  return result;
}

}  // namespace fusesim::engine
