#include "fusesim/sim/engine/splicing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "fusesim/base/text.hpp"

namespace fusesim::engine {
namespace {

/// Two copies of a moment differ by this much, from rounding alone.
constexpr int64_t rounding_ns = 2;

/// Adds `by` to the ranks in a list of "RANK:BYTES".
std::string shifted_exchange(std::string_view list, int by) {
  std::vector<std::string> entries = split(list, " ");
  for (std::string& entry : entries) entry = fmt::format("{}{}", std::stoi(entry) + by, entry.substr(entry.find(':')));
  return join(entries, " ");
}

}  // namespace

void set_counter(Counter& counter, int64_t time_ns, double value) {
  auto& samples = counter.samples;
  if (!samples.empty() && samples.back().first == time_ns) samples.pop_back();
  if (samples.empty() || samples.back().second != value) samples.emplace_back(time_ns, value);
}

std::optional<SliceId> last_to_end(const Timeline& timeline, int32_t rank, int32_t track, int64_t time_ns) {
  const std::vector<Slice>& slices = timeline.ranks[rank].tracks[track].slices;
  const auto ended = std::ranges::upper_bound(slices, time_ns, {}, &Slice::end_ns) - slices.begin();
  return ended > 0 ? std::optional(SliceId{rank, track, static_cast<int32_t>(ended) - 1}) : std::nullopt;
}

std::optional<SliceId> first_to_start(const Timeline& timeline, int32_t rank, int32_t track, int64_t time_ns) {
  const std::vector<Slice>& slices = timeline.ranks[rank].tracks[track].slices;
  const auto begun = std::ranges::lower_bound(slices, time_ns, {}, &Slice::start_ns) - slices.begin();
  return begun < std::ssize(slices) ? std::optional(SliceId{rank, track, static_cast<int32_t>(begun)}) : std::nullopt;
}

CutSample::CutSample(Timeline timeline, std::vector<int64_t> seams_ns)
    : timeline_(std::move(timeline)), seams_(std::move(seams_ns)) {
  std::map<SliceId, SliceId> work_of;
  for (const Link& link : timeline_.links) {
    if (link.kind == Link::Kind::launch) work_of[link.from] = link.to;
  }
  std::erase_if(timeline_.links, [](const Link& link) { return link.kind == Link::Kind::launch; });
  std::ranges::stable_sort(timeline_.links, {}, &Link::to);
  for (int rank = 0; rank < std::ssize(timeline_.ranks); ++rank) {
    ranks_.push_back({phases_of(timeline_.ranks[rank])});
    sort_launches(rank, work_of);
  }
}

void CutSample::sort_launches(int rank, const std::map<SliceId, SliceId>& work_of) {
  std::vector<Launch> all;
  size_t first_without_work = 0;
  timeline_.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
    if (timeline_.track_of(id).on_device) return;
    all.push_back({slice, slice.end_ns});
    const auto work = work_of.find(id);
    if (work == work_of.end()) return;
    all.back().track = work->second.track;
    for (; first_without_work < all.size(); ++first_without_work)
      all[first_without_work].due_ns = timeline_[work->second].start_ns;
  });
  auto& by_section = ranks_[rank].launches;
  by_section.resize(seams_.size() - 1);
  for (const Launch& launch : all)
    by_section[std::upper_bound(seams_.begin() + 1, seams_.end() - 1, launch.due_ns) - seams_.begin() - 1].push_back(
        launch);
}

Range CutSample::slices_in(int section, const Track& track) const {
  if (!track.on_device || cut(section).empty()) return {};
  const std::vector<Slice>& slices = track.slices;
  return {std::ranges::upper_bound(slices, cut(section).begin, {}, &Slice::end_ns) - slices.begin(),
          std::ranges::lower_bound(slices, cut(section).end, {}, &Slice::start_ns) - slices.begin()};
}

int64_t CutSample::count(int section, int rank) const {
  int64_t count = std::ssize(launches(section, rank));
  for (const Track& track : timeline_.ranks[rank].tracks) count += slices_in(section, track).size();
  return count;
}

std::span<const Link> CutSample::links_to(SliceId id) const {
  return std::ranges::equal_range(timeline_.links, id, {}, &Link::to);
}

int64_t Splicer::Stretch::operator()(int64_t time_ns) const {
  return to.begin + std::llround(real(time_ns - from.begin) * real(to.size()) / real(from.size()));
}

Splicer::Splicer(const CutSample& sample, std::span<const int> shown, int first_rank, Range bounds, Timeline& timeline)
    : sample_(sample),
      shown_(shown.begin(), shown.end()),
      first_rank_(first_rank),
      bounds_(bounds),
      timeline_(timeline),
      first_position_(static_cast<int32_t>(timeline.ranks.size())) {
  for (const int rank : shown) {
    const RankTimeline& original = sample.timeline().ranks[rank];
    RankTimeline& copy = timeline.ranks.emplace_back(RankTimeline{first_rank + rank, original.name});
    for (const Track& track : original.tracks)
      copy.tracks.push_back({.name = track.name, .on_device = track.on_device});
    for (const Counter& counter : original.counters) copy.counters.push_back({counter.name});
    is_cut_off_.emplace_back(original.tracks.size());
  }
}

std::optional<SliceId> Splicer::append(int32_t position, int32_t track, Slice slice) {
  const Range time = slice.time().overlap(bounds_);
  if (time.empty()) return std::nullopt;
  slice.start_ns = time.begin;
  slice.end_ns = time.end;
  std::vector<Slice>& slices = timeline_.ranks[position].tracks[track].slices;
  slices.push_back(slice);
  return SliceId{position, track, static_cast<int32_t>(slices.size()) - 1};
}

std::optional<SliceId> Splicer::add(size_t index, const std::string& track, Slice slice) {
  std::vector<Track>& tracks = timeline_.ranks[position_of(index)].tracks;
  auto named = std::ranges::find(tracks, track, &Track::name);
  if (named == tracks.end())
    named = tracks.insert(named, {.name = track, .on_device = slice.kind != SliceKind::annotation});
  return append(position_of(index), static_cast<int32_t>(named - tracks.begin()), slice);
}

void Splicer::paste(int section, Range time) {
  const Stretch stretch{sample_.cut(section), time};
  if (stretch.from.empty() || time.overlap(bounds_).empty()) return;
  for (size_t index = 0; index < shown_.size(); ++index) {
    for (int32_t track = 0; track < std::ssize(is_cut_off_[index]); ++track)
      paste_stream(index, track, section, stretch);
    paste_launches(index, section, stretch);
    paste_counters(index, stretch);
  }
}

void Splicer::paste_stream(size_t index, int32_t track, int section, const Stretch& stretch) {
  const Track& original = sample_.timeline().ranks[shown_[index]].tracks[track];
  std::vector<Slice>& copies = timeline_.ranks[position_of(index)].tracks[track].slices;
  const Range numbers = sample_.slices_in(section, original);
  for (auto number = static_cast<int32_t>(numbers.begin); number < numbers.end; ++number) {
    const Slice& slice = original.slices[number];
    const Range within = slice.time().overlap(stretch.from);
    Slice copy{stretch(within.begin), stretch(within.end), slice.kind, slice.name, renumbered(slice.details)};
    const bool continues = is_cut_off_[index][track] && slice.start_ns < within.begin &&
                           copies.back().end_ns == copy.start_ns && copies.back().kind == copy.kind &&
                           (copies.back().name == copy.name || copy.kind == SliceKind::wait);
    if (continues) {
      copy.start_ns = copies.back().start_ns;
      copies.pop_back();
    }
    const std::optional<SliceId> id = append(position_of(index), track, copy);
    is_cut_off_[index][track] = id && slice.end_ns > within.end;
    if (!id) continue;
    // A release belongs to a slice's end, and any other link to its start.
    for (const Link& link : sample_.links_to({shown_[index], track, number})) {
      if (link.kind == Link::Kind::release ? slice.end_ns == within.end && copy.end_ns <= bounds_.end
                                           : slice.start_ns == within.begin)
        note_link(link, *id, stretch);
    }
  }
}

void Splicer::note_link(const Link& link, SliceId copy, const Stretch& stretch) {
  const auto shown = std::ranges::lower_bound(shown_, link.from.rank);
  if (shown == shown_.end() || *shown != link.from.rank) return;
  // The sender may lie in another cut, so its copy is found by its time.
  const int64_t end = sample_.timeline()[link.from].end_ns;
  int64_t latest = stretch(end) + (stretch.from.contains(end - 1) ? 0 : rounding_ns);
  if (end <= sample_.timeline()[link.to].end_ns)
    latest = std::min(latest, link.kind == Link::Kind::release ? timeline_[copy].end_ns : timeline_[copy].start_ns);
  open_links_.push_back({{{position_of(shown - shown_.begin()), link.from.track}, copy, link.kind}, latest});
}

void Splicer::link_waits() {
  for (const auto& [link, latest_end_ns] : open_links_) {
    const auto sender = last_to_end(timeline_, link.from.rank, link.from.track, latest_end_ns);
    if (sender && *sender != link.to) timeline_.links.push_back({*sender, link.to, link.kind});
  }
}

void Splicer::paste_launches(size_t index, int section, const Stretch& stretch) {
  const int32_t position = position_of(index);
  const auto host = static_cast<int32_t>(is_cut_off_[index].size()) - 1;
  const std::vector<Slice>& calls = timeline_.ranks[position].tracks[host].slices;
  for (const CutSample::Launch& launch : sample_.launches(section, shown_[index])) {
    const int64_t free_since = calls.empty() ? 0 : calls.back().end_ns;
    const int64_t length = stretch(launch.call.end_ns) - stretch(launch.call.start_ns);
    const int64_t due = stretch(launch.due_ns);
    // A call that held its work up still does. Any other follows the one before it.
    const int64_t end = launch.call.end_ns == launch.due_ns ? due : std::min(free_since + length, due);
    const auto call =
        append(position, host, {std::max(end - length, free_since), end, SliceKind::host, launch.call.name});
    const auto work = call && launch.track ? first_to_start(timeline_, position, *launch.track, due) : std::nullopt;
    if (call && work) timeline_.links.push_back({*call, *work, Link::Kind::launch});
  }
}

void Splicer::paste_counters(size_t index, const Stretch& stretch) {
  const std::vector<Counter>& originals = sample_.timeline().ranks[shown_[index]].counters;
  for (size_t number = 0; number < originals.size(); ++number) {
    Counter& copy = timeline_.ranks[position_of(index)].counters[number];
    const auto set = [&](int64_t time_ns, double value) {
      set_counter(copy, std::clamp(stretch(time_ns), bounds_.begin, bounds_.end), value);
    };
    const auto& samples = originals[number].samples;
    auto next = std::ranges::upper_bound(samples, stretch.from.begin, {}, &std::pair<int64_t, double>::first);
    set(stretch.from.begin, next == samples.begin() ? 0 : next[-1].second);
    for (; next != samples.end() && next->first < stretch.from.end; ++next) set(next->first, next->second);
    set(stretch.from.end, 0);
  }
}

void Splicer::summarise(size_t index, const std::string& name, Shares shares, Range time) {
  const auto length = [&](double share) { return std::llround(share * real(time.size())); };
  const int64_t exposed = std::max<int64_t>(time.end - length(shares.exposed), time.begin);
  const int64_t computing = std::max<int64_t>(time.end - length(shares.exposed + shares.compute), time.begin);
  const auto slice = [&](Range own, SliceKind kind, const char* what) {
    return Slice{own.begin, own.end, kind, timeline_.names.add(name + what)};
  };
  append(position_of(index), 0, slice({time.begin, computing}, SliceKind::wait, ": idle"));
  append(position_of(index), 0, slice({computing, exposed}, SliceKind::compute, ": kernels"));
  append(position_of(index), 0, slice({exposed, time.end}, SliceKind::communication, ": exposed communication"));
  const Range hidden{computing, std::min<int64_t>(computing + length(shares.hidden), exposed)};
  if (!hidden.overlap(bounds_).empty())
    add(index, "beside kernels", slice(hidden, SliceKind::communication, ": hidden communication"));
  is_cut_off_[index].assign(is_cut_off_[index].size(), false);
}

uint32_t Splicer::renumbered(uint32_t details) {
  const Timeline& sample = sample_.timeline();
  if (details == 0 || sample.world_size == timeline_.world_size) return details;
  const auto [entry, is_new] = renumbered_.try_emplace(details);
  if (!is_new) return entry->second;
  bool names_all_ranks = false;
  for (const auto& [key, value] : sample.details.all(details)) {
    const bool is_rank = key == "from" || key == "to" || key == "group start";
    const int64_t number = sample.details.number(details, key, 0);
    names_all_ranks |= is_rank && number < 0;
    timeline_.details.put(key, key == "bytes to each"   ? shifted_exchange(value, first_rank_)
                               : is_rank && number >= 0 ? std::to_string(number + first_rank_)
                                                        : std::string(value));
  }
  // All ranks of the sample are only one stage.
  if (names_all_ranks && sample.details.value(details, "group size").empty()) {
    timeline_.details.put("group start", std::to_string(first_rank_));
    timeline_.details.put("group size", std::to_string(sample.world_size));
  }
  return entry->second = timeline_.details.finish_entry();
}

}  // namespace fusesim::engine
