#include "fusesim/sim/engine/simulated_timeline.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include <utility>
#include "fusesim/base/text.hpp"

namespace fusesim::engine {
namespace {

int64_t nanoseconds(double seconds) { return std::llround(seconds * 1e9); }

/// The timeline slices that an activity became.
struct Place {
  std::optional<SliceId> wait;
  std::optional<SliceId> work;
  std::optional<SliceId> latest;  ///< The latest slice on the activity's stream so far.
};

/// Writes one rank's slices. If `whole` is given, it also adds their details and launch links to that timeline.
class RankWriter {
 public:
  RankWriter(const Lowered& lowered, std::span<const Span> spans, int rank, Timeline* whole, std::span<Place> places)
      : lowered_(lowered), spans_(spans), whole_(whole), places_(places), result_{rank, fmt::format("rank {}", rank)} {}

  RankTimeline write() && {
    const Plan& plan = lowered_.plan;
    if (plan.header.copies > 1)
      result_.name += fmt::format(" (stands for {} ranks, {} apart)", plan.header.copies, plan.header.ranks);
    const auto first = std::ranges::lower_bound(plan.lanes, result_.rank, {}, &Lane::rank);
    for (auto lane = first; lane != plan.lanes.end() && lane->rank == result_.rank; ++lane) {
      if (lane->first != none && lane->is_stream) write_stream(Stream{static_cast<int>(lane - first)}, lane->first);
    }
    write_host();
    return std::move(result_);
  }

 private:
  std::optional<SliceId> add(int32_t label, SliceKind kind, double start, double end) {
    if (label == none || nanoseconds(end) <= nanoseconds(start)) return std::nullopt;
    std::vector<Slice>& slices = result_.tracks.back().slices;
    slices.push_back({nanoseconds(start), nanoseconds(end), kind, static_cast<uint32_t>(label)});
    return SliceId{result_.rank, static_cast<int32_t>(result_.tracks.size()) - 1,
                   static_cast<int32_t>(slices.size()) - 1};
  }

  void write_stream(Stream stream, int32_t first) {
    result_.tracks.push_back({name_of(stream)});
    double free_since = 0;
    std::optional<SliceId> latest;
    for (int32_t index = first; index != none; index = lowered_.plan.activities[index].next) {
      const Note& note = lowered_.notes[index];
      const Span& span = spans_[index];
      const auto wait = add(note.wait_label, note.wait_kind, free_since, span.released);
      const auto work = add(note.label, note.kind, span.start, span.end);
      free_since = span.end;
      if (note.host_time > 0) launched_.emplace(lowered_.plan.activities[index].not_before, index);
      if (whole_ == nullptr) continue;
      if (work || wait) latest = work ? work : wait;
      places_[index] = {wait, work, latest};
      if (work && (note.payload > 0 || note.gemm != none))
        result_.tracks.back().slices.back().details = details_of(note, lowered_.plan.activities[index]);
    }
  }

  uint32_t details_of(const Note& note, const Activity& activity) const {
    if (note.gemm != none) {
      const auto& [shape, dtype] = lowered_.gemms[note.gemm];
      for (const auto& [key, size] : {std::pair{"m", shape.m}, {"n", shape.n}, {"k", shape.k}})
        whole_->details.put(key, std::to_string(size));
      whole_->details.put("dtype", name_of(dtype));
      return whole_->details.finish_entry();
    }
    if (activity.holds_copy_engine) whole_->details.put("mover", "copy engine");
    if (note.exchange != none) return whole_->add_exchange(note.from, lowered_.exchanges[note.exchange]);
    return whole_->add_transfer(std::llround(note.payload), note.from, note.to,
                                Range{0, note.group.size}.shifted(note.group.first), note.group.stride);
  }

  void write_host() {
    if (launched_.empty()) return;
    result_.tracks.push_back({.name = "host", .on_device = false});
    double free_since = 0;
    for (const auto& [issued, index] : launched_) {
      const Note& note = lowered_.notes[index];
      // Rounding must not let a launch overlap the one before it.
      const auto launch = add(note.label, SliceKind::host, std::max(issued - note.host_time, free_since), issued);
      free_since = issued;
      if (whole_ == nullptr || !launch) continue;
      if (const auto work = places_[index].work) whole_->links.push_back({*launch, *work, Link::Kind::launch});
    }
  }

  const Lowered& lowered_;
  std::span<const Span> spans_;
  Timeline* whole_;
  std::span<Place> places_;
  RankTimeline result_;
  std::multimap<double, int32_t> launched_;
};

/// Links the waits of a plan to the signals that they wait for.
class WaitLinker {
 public:
  WaitLinker(const Plan& plan, std::span<const Span> spans, const std::vector<Place>& places, Timeline& timeline)
      : plan_(plan), spans_(spans), places_(places), timeline_(timeline) {
    for (int32_t index = 0; index < std::ssize(plan.activities); ++index) {
      const Activity& sender = plan.activities[index];
      for (const int32_t target : Group{sender.signal_rank, sender.signal_ranks, sender.signal_stride}) {
        const int32_t rank = target == none ? none : target % plan.header.ranks;
        if (sender.signal_flag != none)
          signals_[{sender.signal_flag, rank}].emplace_back(spans[index].end + sender.signal_delay, index);
        if (sender.early_flag != none)
          signals_[{sender.early_flag, rank}].emplace_back(spans[index].start + sender.delay, index);
      }
    }
    for (auto& [flag, landed] : signals_) std::ranges::sort(landed);
  }

  void link() {
    for (const Lane& lane : plan_.lanes) {
      std::vector<SliceId> awaited;
      for (int32_t index = lane.first; lane.is_stream && index != none; index = plan_.activities[index].next) {
        const Place& place = places_[index];
        if (place.wait) {
          if (const auto sender = releaser_of(index, lane.rank))
            timeline_.links.push_back({*sender, *place.wait, Link::Kind::release});
        } else if (const auto sender = earlier_sender_of(index, lane.rank)) {
          awaited.push_back(*sender);
        }
        if (const auto next = place.wait ? place.wait : place.work) link_all(std::exchange(awaited, {}), *next);
      }
    }
  }

 private:
  using Landings = std::vector<std::pair<double, int32_t>>;

  /// The signal that ended a wait is the one that landed just then.
  std::optional<SliceId> releaser_of(int32_t waiter, int32_t rank) {
    constexpr double same_moment = 1e-10;
    for (const int32_t target : {rank, none}) {
      const Landings& landed = signals_[{plan_.activities[waiter].wait_flag, target}];
      const auto signal = std::ranges::lower_bound(landed, std::pair(spans_[waiter].released - same_moment, 0));
      if (signal != landed.end() && signal->first <= spans_[waiter].released + same_moment)
        return places_[signal->second].latest;
    }
    return std::nullopt;
  }

  /// A wait that delayed nothing has no slice. It still depends on the signal that completed its count.
  std::optional<SliceId> earlier_sender_of(int32_t waiter, int32_t rank) {
    const Activity& activity = plan_.activities[waiter];
    if (activity.wait_flag == none || activity.wait_count == 0) return std::nullopt;
    for (const int32_t target : {rank, none}) {
      const Landings& landed = signals_[{activity.wait_flag, target}];
      const int64_t needed = divide_up(activity.wait_count, target == none ? plan_.header.copies : 1);
      if (needed <= std::ssize(landed)) return places_[landed[needed - 1].second].latest;
    }
    return std::nullopt;
  }

  void link_all(const std::vector<SliceId>& senders, SliceId next) {
    for (const SliceId sender : senders) {
      const bool is_elsewhere = sender.rank != next.rank || sender.track != next.track;
      // Data that is forwarded as it arrives may leave before its sender has ended.
      if (is_elsewhere && timeline_[sender].end_ns <= timeline_[next].start_ns)
        timeline_.links.push_back({sender, next, Link::Kind::wait});
    }
  }

  const Plan& plan_;
  std::span<const Span> spans_;
  const std::vector<Place>& places_;
  Timeline& timeline_;
  /// The signals by flag and target rank, in the order of their landing. The rank is `none` for signals to all ranks.
  std::map<std::pair<int32_t, int32_t>, Landings> signals_;
};

/// The engine reports only when a flow begins and ends, so the counters use each flow's mean rate.
void add_counters(const Lowered& lowered, std::span<const Span> spans, Timeline& timeline) {
  const Plan& plan = lowered.plan;
  std::vector<std::map<int64_t, double>> changes(plan.capacities.size());
  for (size_t index = 0; index < spans.size(); ++index) {
    const Activity& activity = plan.activities[index];
    const double start = spans[index].start + activity.delay;
    if (nanoseconds(spans[index].end) <= nanoseconds(start)) continue;
    for (const int32_t resource : std::span(plan.routes).subspan(activity.route_begin, activity.route_size)) {
      if (lowered.gauges[resource].name == nullptr) continue;
      const double percent = 100 * activity.bytes / (spans[index].end - start) / plan.capacities[resource];
      changes[resource][nanoseconds(start)] += percent;
      changes[resource][nanoseconds(spans[index].end)] -= percent;
    }
  }
  for (size_t resource = 0; resource < changes.size(); ++resource) {
    if (changes[resource].empty()) continue;
    Counter counter{lowered.gauges[resource].name};
    double percent = 0;
    for (const auto& [time, change] : changes[resource]) {
      percent += change;
      const double shown = std::clamp(std::round(10 * percent) / 10, 0.0, 100.0) + 0.0;
      if (counter.samples.empty() || counter.samples.back().second != shown) counter.samples.emplace_back(time, shown);
    }
    timeline.ranks[lowered.gauges[resource].rank].counters.push_back(std::move(counter));
  }
  for (RankTimeline& rank : timeline.ranks) std::ranges::sort(rank.counters, {}, &Counter::name);
}

}  // namespace

RankTimeline rank_timeline(const Lowered& lowered, std::span<const Span> spans, int rank) {
  return RankWriter(lowered, spans, rank, nullptr, {}).write();
}

Timeline whole_timeline(const Lowered& lowered, std::span<const Span> spans) {
  Timeline timeline{.is_own = true};
  timeline.world_size = lowered.plan.header.ranks * lowered.plan.header.copies;
  timeline.names = lowered.labels;
  std::vector<Place> places(spans.size());
  for (int rank = 0; rank < lowered.plan.header.ranks; ++rank)
    timeline.ranks.push_back(RankWriter(lowered, spans, rank, &timeline, places).write());
  WaitLinker(lowered.plan, spans, places, timeline).link();
  add_counters(lowered, spans, timeline);
  return timeline;
}

}  // namespace fusesim::engine
