#include "fusesim/sim/engine/step_timeline.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <ranges>
#include <utility>

#include "fusesim/sim/engine/memory_counter.hpp"
#include "fusesim/sim/engine/simulated_timeline.hpp"
#include "fusesim/sim/engine/step_layout.hpp"

namespace fusesim::engine {
namespace {

using EventKind = PipelineEvent::Kind;

constexpr std::array work_names{"forward", "backward", "weights' gradients"};

/// What the writers of all pipeline ranks share.
struct Step {
  const Outline& outline;
  const Lowered& lowered;
  const CutSample& sample;
  const StepLayout& layout;
  double stretch = 1;

  int64_t ns(double time) const { return std::llround(time * stretch * 1e9); }
  Range time_of(const PipelineEvent& event) const { return {ns(event.start), ns(event.end)}; }
  Range bounds() const { return {0, ns(layout.step().time)}; }
};

/// Tables sum the work of one name, so this leaves the micro-batch out.
std::string name_of(const PipelineEvent& event) {
  constexpr std::array others{"",          "receive",           "send", "gather weights", "sum gradients",
                              "optimiser", "more micro-batches"};
  if (event.kind != EventKind::actions) return others.at(static_cast<size_t>(event.kind));
  const bool is_pair = event.actions.size() > 1 && event.actions.front().work == Action::Work::forward;
  return is_pair ? "forward and backward" : work_names.at(static_cast<size_t>(event.actions.front().work));
}

/// Such as "forward 3", with the stage if the rank has several. A step's only micro-batch has no number.
std::string label_of(const Step& step, const PipelineEvent& event) {
  if (event.kind == EventKind::left_out) return fmt::format("{} {}", step.layout.step().left_out, name_of(event));
  if (event.kind != EventKind::actions) return name_of(event);
  const auto& kinds = step.outline.micro_batches;
  std::vector<std::string> names;
  for (const Action& action : event.actions) {
    if (action.work == Action::Work::weights && !names.empty()) continue;
    names.emplace_back(work_names.at(static_cast<size_t>(action.work)));
    if (kinds.size() > 1 || kinds.front().count > 1) names.back() += fmt::format(" {}", action.micro_batch);
    if (step.outline.pipeline.stages_on(0).size() > 1) names.back() += fmt::format(" in stage {}", action.stage);
  }
  return fmt::format("{}", fmt::join(names, " and "));
}

uint32_t add_details(const PipelineEvent& event, Details& details) {
  for (const Action& action : event.actions) {
    details.put(work_names.at(static_cast<size_t>(action.work)),
                fmt::format("micro-batch {}, stage {}", action.micro_batch, action.stage));
  }
  return details.finish_entry();
}

/// Adds up how one rank spends its time in some runs of sections.
class ShareSum {
 public:
  void add(const CutSample& sample, const SectionRun& run, int rank, double times = 1) {
    const int64_t length = sample.cut(run.section).size();
    if (length == 0) return;
    const Overlap overlap = sample.overlap(run.section, rank);
    const double weight = times * run.time / real(length);
    times_.compute += weight * real(overlap.compute_ns());
    times_.hidden += weight * real(overlap.in(State::overlapped));
    times_.exposed += weight * real(overlap.exposed_ns());
  }

  Shares of(double time) const {
    const double whole = std::max(time, times_.compute + times_.exposed);
    return whole > 0 ? Shares{times_.compute / whole, times_.hidden / whole, times_.exposed / whole} : Shares{};
  }

 private:
  Shares times_;
};

/// Writes the passes of one pipeline rank.
class StageWriter {
 public:
  StageWriter(const Step& step, const StepMemory& memory, int number, Timeline& timeline)
      : step_(step),
        shown_(step.layout.shown()),
        number_(number),
        timeline_(timeline),
        splicer_(step.sample, shown_, number * step.sample.timeline().world_size, step.bounds(), timeline),
        memory_(step.outline.pipeline, memory, number, step.bounds()) {}

  Splicer& splicer() { return splicer_; }

  void write() {
    for (const RankWork& work : step_.layout.work()) {
      if (work.event->rank != number_) continue;
      const PipelineEvent& event = *work.event;
      annotate("passes", label_of(step_, event), step_.time_of(event), add_details(event, timeline_.details));
      event.kind == EventKind::left_out ? write_left_out(event) : write(work);
    }
    splicer_.link_waits();
    for (size_t index = 0; index < shown_.size(); ++index) {
      RankTimeline& rank = timeline_.ranks[splicer_.position_of(index)];
      std::erase_if(rank.counters, [](const Counter& counter) { return counter.samples.size() < 2; });
      rank.counters.push_back(memory_.counter());
      std::ranges::sort(rank.counters, {}, &Counter::name);
      if (step_.outline.pipeline.ranks == 1) continue;
      const size_t number_ends = fmt::format("rank {}", shown_[index]).size();
      rank.name = fmt::format("rank {}, pp {}{}", rank.rank, number_, rank.name.substr(number_ends));
    }
  }

 private:
  void annotate(const char* track, const std::string& name, Range time, uint32_t details = 0) {
    if (time.overlap(step_.bounds()).empty()) return;
    for (size_t index = 0; index < shown_.size(); ++index)
      splicer_.add(index, track, {time.begin, time.end, SliceKind::annotation, timeline_.names.add(name), details});
  }

  void write(const RankWork& work) {
    const PipelineEvent& event = *work.event;
    double time = 0;
    for (const Sections* pass : work.passes) {
      for (const SectionRun& run : *pass) time += run.time;
    }
    // A pass that waits for its weights ends when the last of them has come.
    const int64_t start = step_.ns(event.start);
    const int64_t wait = step_.ns(event.end - event.start - time);
    const int64_t first = wait > 1 ? start + wait : start;
    for (size_t index = 0; first > start && index < shown_.size(); ++index) {
      splicer_.add(index, timeline_.ranks[splicer_.position_of(index)].tracks.front().name,
                   {start, first, SliceKind::communication, timeline_.names.add("wait for weights")});
    }
    const Range whole{first, std::max(first, step_.ns(event.end))};
    if (work.detail == Detail::passes) {
      summarise(name_of(event), work.passes, time, whole);
      return memory_.add(event, whole);
    }
    std::vector<MemoryCounter::Run> runs;
    double done = 0;
    const auto now = [&] { return whole.begin + (time > 0 ? std::llround(done / time * real(whole.size())) : 0); };
    for (size_t pass = 0; pass < work.passes.size(); ++pass) {
      for (const SectionRun& run : *work.passes[pass]) {
        const int64_t begin = now();
        done += run.time;
        write(run, work.detail, {begin, now()});
        const bool is_forward = !event.passes[pass].runs_backwards;
        const bool is_own_work = run.phase == (is_forward ? work.passes[pass]->back().phase : 0);
        runs.push_back({{begin, now()}, pass, is_own_work ? std::optional(run.part) : std::nullopt});
      }
    }
    memory_.add(event, whole, runs);
  }

  void write(const SectionRun& run, Detail detail, Range time) {
    if (time.empty()) return;
    const std::string& name = step_.lowered.sections[run.section].name;
    annotate("layers",
             run.layers.empty() ? name
                                : fmt::format("layer{} {}: {}", run.layers.size() > 1 ? "s" : "",
                                              fmt::join(run.layers, " and "), name),
             time);
    if (detail == Detail::kernels) return splicer_.paste(run.section, time);
    const Sections alone{run};
    summarise(name, {&alone}, run.time, time);
  }

  void summarise(const std::string& name, const std::vector<const Sections*>& passes, double time, Range whole) {
    for (size_t index = 0; index < shown_.size(); ++index) {
      ShareSum sum;
      for (const Sections* pass : passes) {
        for (const SectionRun& run : *pass) sum.add(step_.sample, run, shown_[index]);
      }
      splicer_.summarise(index, name, sum.of(time), whole);
    }
  }

  /// The micro-batches that are left out do what the others do on average.
  void write_left_out(const PipelineEvent& event) {
    const PipelineStep& all = step_.layout.step();
    std::vector<std::pair<const Sections*, double>> counts;
    for (const RankWork& work : step_.layout.work()) {
      if (work.event->rank != number_ || work.event->kind != EventKind::actions) continue;
      for (const Sections* pass : work.passes) {
        auto known = std::ranges::find(counts, pass, &std::pair<const Sections*, double>::first);
        if (known == counts.end()) known = counts.insert(known, {pass, 0});
        known->second += real(all.left_out) / real(all.walked);
      }
    }
    for (size_t index = 0; index < shown_.size(); ++index) {
      ShareSum sum;
      for (const auto& [pass, count] : counts) {
        for (const SectionRun& run : *pass) sum.add(step_.sample, run, shown_[index], count);
      }
      splicer_.summarise(index, name_of(event), sum.of(event.end - event.start), step_.time_of(event));
    }
    memory_.add_left_out(all.left_out, step_.time_of(event));
  }

  const Step& step_;
  const std::vector<int>& shown_;
  int number_;
  Timeline& timeline_;
  Splicer splicer_;
  MemoryCounter memory_;
};

/// Writes the transfers that the sample lacks, and links them to the passes on either side.
class TransferWriter {
 public:
  TransferWriter(const Step& step, std::deque<StageWriter>& stages, Timeline& timeline)
      : step_(step), stages_(stages), timeline_(timeline) {}

  void write() {
    // A transfer comes before the actions that wait for it. Only the optimiser waits for a sum.
    std::vector<Transfer> transfers;
    std::vector<std::optional<double>> next_work(stages_.size());
    std::vector<std::optional<double>> update(stages_.size());
    const std::vector<PipelineEvent>& events = step_.layout.step().events;
    for (const PipelineEvent& event : events | std::views::reverse) {
      if (event.kind == EventKind::update) update[event.rank] = event.start;
      if (!event.passes.empty()) {
        next_work[event.rank] = event.start;
      } else if (event.kind != EventKind::left_out) {
        transfers.push_back({&event, event.peer                     ? next_work[event.rank]
                                     : event.kind == EventKind::sum ? update[event.rank]
                                                                    : std::nullopt});
      }
    }
    // This is the order of `nest`, which must move no slice that has a link.
    std::ranges::stable_sort(transfers, {}, [&](const Transfer& transfer) {
      const Range time = step_.time_of(*transfer.event).overlap(step_.bounds());
      return std::pair(time.begin, -time.end);
    });
    for (const Transfer& transfer : transfers) {
      const uint32_t details = add_details(*transfer.event, timeline_.details);
      for (size_t index = 0; index < step_.layout.shown().size(); ++index) write(transfer, details, index);
    }
  }

 private:
  struct Transfer {
    const PipelineEvent* event = nullptr;
    std::optional<double> needed;  ///< The start of the work that waits for it.
  };

  void link(std::optional<SliceId> from, std::optional<SliceId> to) {
    if (from && to && timeline_[*from].end_ns <= timeline_[*to].start_ns) timeline_.links.push_back({*from, *to});
  }

  void write(const Transfer& transfer, uint32_t details, size_t index) {
    const PipelineEvent& event = *transfer.event;
    const Range time = step_.time_of(event);
    const auto position_of = [&](int rank) { return stages_[rank].splicer().position_of(index); };
    const auto last_on = [&](int rank, int64_t by) { return last_to_end(timeline_, position_of(rank), 0, by); };
    const auto reader = transfer.needed
                            ? first_to_start(timeline_, position_of(event.rank), 0, step_.ns(*transfer.needed))
                            : std::nullopt;
    const bool blocks = step_.outline.pipeline.has_blocking_sends();
    const bool is_shown = !time.overlap(step_.bounds()).empty();
    // A send that does not block leaves while its pass still runs.
    if (event.peer && (!blocks || !is_shown)) link(last_on(*event.peer, time.end), reader);
    if (!is_shown) return;
    const char* track = !event.peer ? "replicas" : event.kind == EventKind::send ? "to stages" : "from stages";
    const auto slice = stages_[event.rank].splicer().add(
        index, track, {time.begin, time.end, SliceKind::communication, timeline_.names.add(name_of(event)), details});
    if (event.peer) link(last_on(*event.peer, time.begin), slice);
    if (!event.peer || blocks) link(last_on(event.rank, time.begin), slice);
    link(slice, reader);
  }

  const Step& step_;
  std::deque<StageWriter>& stages_;
  Timeline& timeline_;
};

/// Drops empty tracks, and orders the others as the reader of a file does: the device's first.
void tidy_tracks(Timeline& timeline) {
  std::vector<std::vector<int32_t>> moved_to;
  for (RankTimeline& rank : timeline.ranks) {
    std::vector<Track> tracks = std::exchange(rank.tracks, {});
    std::vector<int32_t>& places = moved_to.emplace_back(tracks.size());
    for (const bool on_device : {true, false}) {
      for (size_t track = 0; track < tracks.size(); ++track) {
        if (tracks[track].on_device != on_device || tracks[track].slices.empty()) continue;
        places[track] = static_cast<int32_t>(rank.tracks.size());
        nest(rank.tracks.emplace_back(std::exchange(tracks[track], {})));
      }
    }
  }
  for (Link& link : timeline.links) {
    for (SliceId* end : {&link.from, &link.to}) end->track = moved_to[end->rank][end->track];
  }
}

}  // namespace

Timeline step_timeline(const Outline& outline, const Lowered& lowered, std::span<const Span> spans, int busiest_rank,
                       double stretch, int64_t most_slices) {
  const SampleTimes times(outline, lowered, spans);
  std::vector<int64_t> seams(times.seams().size());
  std::ranges::transform(times.seams(), seams.begin(), [](double seam) { return std::llround(seam * 1e9); });
  const CutSample sample(whole_timeline(lowered, spans), std::move(seams));
  const StepLayout layout(outline, times, sample, busiest_rank, most_slices);
  const Step step{outline, lowered, sample, layout, stretch};

  Timeline timeline{.title = layout.omissions(),
                    .names = sample.timeline().names,
                    .details = sample.timeline().details,
                    .is_own = true,
                    .world_size = sample.timeline().world_size * outline.pipeline.ranks};
  const StepMemory memory = outline.memory();
  std::deque<StageWriter> stages;
  for (int rank = 0; rank < outline.pipeline.ranks; ++rank) stages.emplace_back(step, memory, rank, timeline).write();
  TransferWriter(step, stages, timeline).write();
  tidy_tracks(timeline);
  if (outline.pipeline.ranks > 1) timeline.simulation["pipeline_ranks"] = std::to_string(outline.pipeline.ranks);
  if (const size_t hidden = sample.timeline().ranks.size() - layout.shown().size(); hidden > 0)
    timeline.simulation["ranks_left_out"] = std::to_string(hidden * outline.pipeline.ranks);
  return timeline;
}

}  // namespace fusesim::engine
