#include "fusesim/traces/analysis/critical_path.hpp"

#include <algorithm>
#include <set>

#include "fusesim/traces/analysis/host_ops.hpp"

namespace fusesim {
namespace {

using Part = PathStep::Part;

bool ends_a_wait(const Link& link) { return link.kind == Link::Kind::release || link.kind == Link::Kind::peer; }

std::optional<Link> cause_of_start(const Timeline& timeline, SliceId id) {
  std::optional<Link> last;
  if (id.slice > 0 && timeline.track_of(id).on_device) last = Link{{id.rank, id.track, id.slice - 1}, id};
  // A launch call may return only after its kernel has begun, but its start is surely before.
  const auto ready = [&](const Link& link) {
    const Slice& from = timeline[link.from];
    return link.kind == Link::Kind::launch && from.end_ns > timeline[id].start_ns ? from.start_ns : from.end_ns;
  };
  for (const Link& link : links_to(timeline, id)) {
    if (!ends_a_wait(link) && (!last || ready(link) > ready(*last))) last = link;
  }
  return last;
}

Part part_of(SliceKind kind) {
  if (kind == SliceKind::compute) return Part::compute;
  if (kind == SliceKind::communication) return Part::communication;
  return kind == SliceKind::memory ? Part::memory : kind == SliceKind::host ? Part::host : Part::latency;
}

/// Walks back in time. Each call of `spend` takes the path back to an earlier moment.
class Walker {
 public:
  explicit Walker(const Trace& trace)
      : trace_(trace), timeline_(trace.timeline), now_(trace.work.end), syncs_(timeline_.ranks.size()) {
    for (const Link& link : timeline_.links) {
      if (link.kind == Link::Kind::release && timeline_[link.to].kind == SliceKind::host)
        syncs_[link.to.rank].emplace_back(timeline_[link.to].end_ns, link.to);
    }
    for (auto& rank_syncs : syncs_) std::ranges::sort(rank_syncs);
  }

  CriticalPath walk(SliceId last) {
    std::set<SliceId> seen;
    std::optional<SliceId> at = last;
    while (at && now_ > trace_.work.begin && seen.insert(*at).second) {
      spend(timeline_[*at].end_ns, Part::latency, last);
      last = *at;
      at = pass(*at);
    }
    spend(trace_.work.begin, timeline_.is_own ? Part::latency : Part::host, last);
    std::ranges::reverse(path_.steps);
    return std::move(path_);
  }

 private:
  void spend(int64_t since, Part part, SliceId slice) {
    since = std::max(since, trace_.work.begin);
    if (since >= now_) return;
    path_.steps.push_back({{since, now_}, part, slice});
    path_.part_ns.at(static_cast<size_t>(part)) += now_ - since;
    now_ = since;
  }

  /// Adds a slice to the path, and returns the slice to continue with.
  std::optional<SliceId> pass(SliceId id) {
    const Slice& slice = timeline_[id];
    const std::optional<Link> cause = last_cause(trace_, id);
    if (cause && cause->kind == Link::Kind::release) return cause->from;
    if (cause && cause->kind == Link::Kind::peer) {
      // The last rank to arrive waited for no peer, so the walk continues from its slice.
      spend(slice.start_ns + trace_.waiting_ns(id), Part::communication, id);
      return cause->from;
    }
    spend(slice.start_ns, part_of(slice.kind), id);
    if (!cause) return std::nullopt;
    if (cause->kind != Link::Kind::launch) return cause->from;
    spend(timeline_[cause->from].end_ns, Part::latency, id);
    return pass_host(cause->from);
  }

  /// Charges the host with the time since it last waited for the device, and returns that wait.
  std::optional<SliceId> pass_host(SliceId id) {
    const auto& syncs = syncs_[id.rank];
    const auto after = std::ranges::upper_bound(syncs, timeline_[id].start_ns, {}, &std::pair<int64_t, SliceId>::first);
    spend(after == syncs.begin() ? trace_.work.begin : (after - 1)->first, Part::host, id);
    return after == syncs.begin() ? std::nullopt : std::optional((after - 1)->second);
  }

  const Trace& trace_;
  const Timeline& timeline_;
  int64_t now_;
  std::vector<std::vector<std::pair<int64_t, SliceId>>> syncs_;
  CriticalPath path_;
};

}  // namespace

std::optional<Link> last_cause(const Trace& trace, SliceId id) {
  const auto links = links_to(trace.timeline, id);
  const auto ending = std::ranges::find_if(links, ends_a_wait);
  return ending != links.end() ? *ending : cause_of_start(trace.timeline, id);
}

std::optional<SliceId> first_effect(const Trace& trace, SliceId id) {
  const Timeline& timeline = trace.timeline;
  std::optional<SliceId> first;
  for (const Link& link : timeline.links) {
    if (link.from == id && (!first || timeline[link.to].end_ns < timeline[*first].end_ns)) first = link.to;
  }
  const Track& track = timeline.track_of(id);
  if (!first && track.on_device && id.slice + 1 < std::ssize(track.slices)) first = {id.rank, id.track, id.slice + 1};
  return first;
}

CriticalPath critical_path(const Trace& trace) {
  std::optional<SliceId> last;
  for (int rank = 0; !last && rank < std::ssize(trace.timeline.ranks); ++rank) {
    trace.timeline.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
      if (!last && slice.end_ns == trace.work.end && trace.timeline.track_of(id).on_device) last = id;
    });
  }
  return last ? Walker(trace).walk(*last) : CriticalPath{};
}

}  // namespace fusesim
