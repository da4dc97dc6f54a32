#include "fusesim/traces/analysis/causes.hpp"

#include <algorithm>

#include "fusesim/traces/analysis/host_ops.hpp"

namespace fusesim {
namespace {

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

}  // namespace fusesim
