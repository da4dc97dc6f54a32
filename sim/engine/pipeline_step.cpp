#include "fusesim/sim/engine/pipeline_step.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fusesim::engine {
namespace {

/// One round of a pipeline that never drains. The micro-batches enter one after another, spread over the round.
class Round {
 public:
  Round(Outline outline, std::span<const double> times, const std::vector<int64_t>& counts)
      : outline_(std::move(outline)), times_(times) {
    for (size_t kind = 0; kind < counts.size(); ++kind) {
      outline_.micro_batches[kind].count = counts[kind];
      kinds_.insert(kinds_.end(), counts[kind], kind);
    }
    time_ = time_pipeline(outline_, times).time;
  }

  double time() const { return time_; }

  std::vector<PipelineEvent> events() && {
    std::vector<double> latencies(kinds_.size());
    for (size_t batch = 0; batch < kinds_.size(); ++batch) {
      for (int stage = 0; stage < stages(); ++stage)
        latencies[batch] += receiving(batch, stage) + working(batch, stage);
    }
    std::vector<double> starts(kinds_.size());
    std::exclusive_scan(latencies.begin(), latencies.end(), starts.begin(), 0.0);
    const double all = starts.back() + latencies.back();
    for (double& start : starts) start *= all > 0 ? time_ / all : 0;
    for (int stage = 0; stage < stages(); ++stage) {
      fit(stage, starts);
      for (size_t batch = 0; batch < kinds_.size(); ++batch) starts[batch] = run(batch, stage, starts[batch]);
    }
    std::ranges::stable_sort(events_, {}, &PipelineEvent::start);
    return std::move(events_);
  }

 private:
  int stages() const { return outline_.pipeline.ranks; }
  const MicroBatches& kind_of(size_t batch) const { return outline_.micro_batches[kinds_[batch]]; }
  size_t pass_of(size_t batch, int stage) const { return kind_of(batch).pass_of(Action::Work::forward, stage); }
  double working(size_t batch, int stage) const { return times_[pass_of(batch, stage)]; }
  double receiving(size_t batch, int stage) const {
    return stage > 0 && stage < stages() ? times_[kind_of(batch).sends[stage - 1]] : 0;
  }
  /// A stage sends and receives at once, so the longer of the two holds it up.
  double holding(size_t batch, int stage) const {
    return working(batch, stage) + std::max(receiving(batch, stage), receiving(batch, stage + 1));
  }

  /// Moves the starts so that the stage has one micro-batch at a time, also across the end of the round.
  void fit(int stage, std::vector<double>& starts) const {
    for (size_t batch = 1; batch < starts.size(); ++batch)
      starts[batch] = std::max(starts[batch], starts[batch - 1] + holding(batch - 1, stage));
    double next = starts.front() + time_;
    for (size_t batch = starts.size() - 1; batch > 0; --batch)
      next = starts[batch] = std::min(starts[batch], next - holding(batch, stage));
  }

  /// Returns when the micro-batch begins to leave the stage.
  double run(size_t batch, int stage, double start) {
    using enum PipelineEvent::Kind;
    const Action action{Action::Work::forward, stage, static_cast<int64_t>(batch)};
    const double received = start + receiving(batch, stage);
    const double done = received + working(batch, stage);
    if (stage > 0) add({receive, stage, start, received, {action}, {}, {}, stage - 1});
    add({actions, stage, received, done, {action}, {{pass_of(batch, stage), stage}}});
    if (const double rest = receiving(batch, stage + 1) - receiving(batch, stage); rest > 0)
      add({send, stage, done, done + rest, {{action.work, stage + 1, action.micro_batch}}, {}, {}, stage + 1});
    return done;
  }

  void add(PipelineEvent event) {
    const auto move_back = [&](double by) {
      event.start -= by;
      event.end -= by;
      events_.push_back(event);
    };
    move_back(time_ > 0 ? std::floor(event.start / time_) * time_ : 0);
    if (event.end > time_) move_back(time_);
  }

  Outline outline_;
  std::span<const double> times_;
  std::vector<size_t> kinds_;  ///< Indexed by micro-batch.
  double time_ = 0;
  std::vector<PipelineEvent> events_;
};

/// Without a pipeline, the passes that have the replicas' traffic beside them begin just when the plain ones do, so
/// they can take their places.
void show_hidden_traffic(const Outline& outline, std::vector<PipelineEvent>& events) {
  using enum PipelineEvent::Kind;
  const double summed = std::ranges::find(events, sum, &PipelineEvent::kind)->end;
  std::erase_if(events, [](const PipelineEvent& event) { return event.passes.empty(); });
  events.front().passes.front().number = outline.gathers.front();
  PipelineEvent& last = events[events.size() - 2];
  last.passes.back().number = outline.sums.front();
  last.end = std::max(last.end, summed);
}

/// Pulls the step apart where the last rank is halfway through its actions. In GPipe that is before its first backward
/// pass, and in the others the pipeline is full.
void make_room(PipelineStep& step, int ranks, double room) {
  std::vector<double> starts;
  for (const PipelineEvent& event : step.events) {
    if (event.kind == PipelineEvent::Kind::actions && event.rank == ranks - 1) starts.push_back(event.start);
  }
  const double middle = starts[starts.size() / 2];
  std::vector<double> free_since(ranks, middle);
  for (PipelineEvent& event : step.events) {
    if (event.start < middle) {
      if (!event.passes.empty()) free_since[event.rank] = std::max(free_since[event.rank], event.end);
      continue;
    }
    event.start += room;
    event.end += room;
    for (Action& action : event.actions) action.micro_batch += step.left_out;
  }
  for (int rank = 0; rank < ranks; ++rank)
    step.events.push_back({PipelineEvent::Kind::left_out, rank, free_since[rank], free_since[rank] + room});
}

}  // namespace

PipelineStep pipeline_step(const Outline& outline, std::span<const double> pass_times, int64_t most_micro_batches) {
  const Pipeline& pipeline = outline.pipeline;
  const int64_t rounds = int64_t{2} * pipeline.ranks;
  const std::vector<int64_t> counts = walked_counts(
      outline, std::max(most_micro_batches / std::ssize(outline.micro_batches) - rounds, 2 * rounds), rounds);
  PipelineStep step{.time = time_pipeline(outline, pass_times).time,
                    .walked = std::reduce(counts.begin(), counts.end())};
  for (size_t kind = 0; kind < counts.size(); ++kind) step.left_out += outline.micro_batches[kind].count - counts[kind];

  double walked_time = 0;
  if (outline.loops) {
    Round round(outline, pass_times, counts);
    walked_time = round.time();
    step.events = std::move(round).events();
  } else {
    step.events = walk_pipeline(outline, pass_times, counts);
    for (const PipelineEvent& event : step.events) walked_time = std::max(walked_time, event.end);
  }
  if (pipeline.trains && pipeline.stages() == 1 && outline.hides_replicas) show_hidden_traffic(outline, step.events);
  if (step.left_out > 0) make_room(step, pipeline.ranks, std::max(step.time - walked_time, 0.0));
  return step;
}

}  // namespace fusesim::engine
