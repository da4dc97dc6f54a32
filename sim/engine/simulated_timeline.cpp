#include "fusesim/sim/engine/simulated_timeline.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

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
        result_.tracks.back().slices.back().details = details_of(note);
    }
  }

  uint32_t details_of(const Note& note) const {
    if (note.gemm != none) {
      const auto& [shape, dtype] = lowered_.gemms[note.gemm];
      for (const auto& [key, size] : {std::pair{"m", shape.m}, {"n", shape.n}, {"k", shape.k}})
        whole_->details.put(key, std::to_string(size));
      whole_->details.put("dtype", name_of(dtype));
      return whole_->details.finish_entry();
    }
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

/// Links each wait to the signal that released it: the last one that landed before the wait ended.
void link_waits(const Plan& plan, std::span<const Span> spans, const std::vector<Place>& places, Timeline& timeline) {
  // The signals by flag and target rank. The rank is `none` for signals to all ranks.
  std::map<std::pair<int32_t, int32_t>, std::multimap<double, int32_t>> signals;
  for (int32_t index = 0; index < std::ssize(plan.activities); ++index) {
    const Activity& sender = plan.activities[index];
    for (const int32_t target : Group{sender.signal_rank, sender.signal_ranks, sender.signal_stride}) {
      const int32_t rank = target == none ? none : target % plan.header.ranks;
      if (sender.signal_flag != none)
        signals[{sender.signal_flag, rank}].emplace(spans[index].end + sender.signal_delay, index);
      if (sender.early_flag != none)
        signals[{sender.early_flag, rank}].emplace(spans[index].start + sender.delay, index);
    }
  }
  constexpr double same_moment = 1e-10;
  for (size_t index = 0; index < places.size(); ++index) {
    const std::optional<SliceId> wait = places[index].wait;
    if (!wait) continue;
    for (const int32_t rank : {wait->rank, none}) {
      const auto& landed = signals[{plan.activities[index].wait_flag, rank}];
      const auto signal = landed.lower_bound(spans[index].released - same_moment);
      if (signal == landed.end() || signal->first > spans[index].released + same_moment) continue;
      if (const auto sender = places[signal->second].latest)
        timeline.links.push_back({*sender, *wait, Link::Kind::release});
      break;
    }
  }
}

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
  link_waits(lowered.plan, spans, places, timeline);
  add_counters(lowered, spans, timeline);
  return timeline;
}

}  // namespace fusesim::engine
