#include "fusesim/viewer/rank_strips.hpp"

namespace fusesim::viewer {
namespace {

std::vector<ItemStrip> depth_strips(const Trace& trace, const Activities& activities, int rank, int track) {
  std::vector<std::vector<Item>> by_depth(1);
  const std::vector<Slice>& slices = trace.timeline.ranks[rank].tracks[track].slices;
  for (int32_t index = 0; index < std::ssize(slices); ++index) {
    const Slice& slice = slices[index];
    by_depth.resize(std::max<size_t>(by_depth.size(), slice.depth + 1));
    by_depth[slice.depth].push_back(item_of(slice.time(), index, activities.of(trace, {rank, track, index})));
  }
  std::vector<ItemStrip> strips;
  strips.reserve(by_depth.size());
  for (std::vector<Item>& items : by_depth) strips.emplace_back(std::move(items));
  return strips;
}

ItemStrip phase_strip(const std::vector<Phase>& phases, Range work) {
  std::vector<Item> items;
  int64_t now = work.begin;
  for (size_t index = 0; index < phases.size(); ++index) {
    const Phase& phase = phases[index];
    if (phase.time.begin > now) items.push_back(item_of({now, phase.time.begin}, index, Activity::idle));
    items.push_back(item_of(phase.time, index, activity_of(phase.state)));
    now = phase.time.end;
  }
  if (now < work.end) items.push_back(item_of({now, work.end}, phases.size(), Activity::idle));
  return ItemStrip(std::move(items));
}

/// The parts of a track's communication that lie in the exposed phases.
ItemStrip exposed_parts(const Track& track, const std::vector<Item>& exposed) {
  std::vector<Item> parts;
  int64_t reached = 0;
  for (const Slice& slice : track.slices) {
    if (slice.kind != SliceKind::communication) continue;
    const Range time{std::max(slice.start_ns, reached), slice.end_ns};
    reached = std::max(reached, slice.end_ns);
    auto phase = std::ranges::upper_bound(exposed, time.begin, {}, [](const Item& item) { return item.time.end; });
    for (; !time.empty() && phase != exposed.end() && phase->time.begin < time.end; ++phase)
      parts.push_back(item_of(phase->time.overlap(time), phase->first, phase->activities[0]));
  }
  return ItemStrip(std::move(parts));
}

LitStrips exposed_strips(const RankTimeline& rank, const std::vector<Phase>& phases) {
  std::vector<Item> exposed;
  for (size_t index = 0; index < phases.size(); ++index) {
    if (phases[index].state >= State::exposed)
      exposed.push_back(item_of(phases[index].time, index, activity_of(phases[index].state)));
  }
  LitStrips lit{ItemStrip(exposed), ItemStrip()};
  for (const Track& track : rank.tracks) lit.tracks.push_back(exposed_parts(track, exposed));
  return lit;
}

/// A counter's name may end in its unit, as in "memory, GiB".
CounterStrip counter_strip(const Counter& counter, const Trace& trace) {
  const size_t comma = counter.name.rfind(", ");
  CounterStrip strip{ItemStrip(), counter.name.substr(0, comma),
                     comma == std::string::npos ? "" : counter.name.substr(comma + 2)};
  for (const auto& [time, value] : counter.samples) strip.peak = std::max(strip.peak, value);
  strip.limit = strip.unit.starts_with('%') ? 100 : strip.is_memory() ? trace.timeline.device_bytes / (1U << 30U) : 0;
  std::vector<Item> items;
  for (size_t index = 0; index < counter.samples.size(); ++index) {
    const auto& [time, value] = counter.samples[index];
    const int64_t until = index + 1 < counter.samples.size() ? counter.samples[index + 1].first : trace.time.end;
    if (value > 0 && until > time)
      items.push_back(item_of({time, until}, index, Activity::computing, value / std::max(strip.peak, strip.limit)));
  }
  strip.values = ItemStrip(std::move(items));
  return strip;
}

}  // namespace

RankStrips strips_of(const Trace& trace, const Activities& activities, int rank) {
  const RankTimeline& timeline = trace.timeline.ranks[rank];
  RankStrips strips;
  strips.phases = phase_strip(trace.phases[rank], trace.work);
  strips.exposed = exposed_strips(timeline, trace.phases[rank]);
  strips.figures = figures_of(trace, rank, trace.time);
  for (int track = 0; track < std::ssize(timeline.tracks); ++track) {
    strips.tracks.push_back(depth_strips(trace, activities, rank, track));
    int64_t& work_ns = strips.work_ns.emplace_back();
    for (const Slice& slice : timeline.tracks[track].slices) work_ns += is_work(slice.kind) ? slice.duration_ns() : 0;
  }
  for (const Counter& counter : timeline.counters) strips.counters.push_back(counter_strip(counter, trace));
  strips.host_line = host_line(trace, activities, rank);
  std::vector<Item> items;
  items.reserve(strips.host_line.size());
  for (const HostStretch& stretch : strips.host_line)
    items.push_back(item_of(stretch.time, items.size(), stretch.activity));
  strips.host = ItemStrip(std::move(items));
  return strips;
}

}  // namespace fusesim::viewer
