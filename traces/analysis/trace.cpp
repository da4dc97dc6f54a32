#include "fusesim/traces/analysis/trace.hpp"

#include <algorithm>
#include <limits>
#include <optional>

#include "fusesim/base/interrupt.hpp"
#include "fusesim/traces/analysis/host_ops.hpp"

namespace fusesim {
namespace {

/// The longest that a stream takes to resume after an event, and a host after a synchronisation.
constexpr int64_t stream_wake_ns = 20'000;
constexpr int64_t host_wake_ns = 200'000;

void sort_links(Timeline& timeline) {
  check_interruption();
  std::ranges::stable_sort(timeline.links, {}, &Link::to);
}

/// Whether a host call blocks: a synchronisation, or a copy that takes longer than any launch.
bool blocks_the_host(const Timeline& timeline, const Slice& slice) {
  constexpr int64_t longest_launch_ns = 100'000;
  const std::string& name = timeline.names[slice.name];
  return slice.kind == SliceKind::host &&
         (name.find("Synchronize") != std::string::npos ||
          (slice.duration_ns() > longest_launch_ns && name.find("Memcpy") != std::string::npos));
}

/// Most traces record no waits. A slice that starts late, just as other work of its rank ends, is taken to wait for it.
void infer_waits(const Timeline& timeline, int rank, std::vector<Link>& inferred) {
  std::vector<std::pair<int64_t, SliceId>> ends;
  timeline.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
    if (is_work(slice.kind)) ends.emplace_back(slice.end_ns, id);
  });
  std::ranges::sort(ends);
  const auto last_to_end = [&](Range within) {
    const auto after = std::ranges::upper_bound(ends, within.end, {}, &std::pair<int64_t, SliceId>::first);
    return after != ends.begin() && (after - 1)->first > within.begin ? std::optional((after - 1)->second)
                                                                      : std::nullopt;
  };
  const int64_t wake = timeline.is_own ? 1 : stream_wake_ns;
  timeline.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
    if (blocks_the_host(timeline, slice)) {
      if (const auto last = last_to_end({std::max(slice.start_ns, slice.end_ns - host_wake_ns), slice.end_ns}))
        inferred.push_back({*last, id, Link::Kind::release});
    }
    if (!is_work(slice.kind)) return;
    int64_t ready = id.slice > 0 ? timeline.track_of(id).slices[id.slice - 1].end_ns : 0;
    for (const Link& link : links_to(timeline, id)) ready = std::max(ready, timeline[link.from].end_ns);
    if (slice.start_ns - ready < wake) return;
    const auto last = last_to_end({slice.start_ns - wake, slice.start_ns});
    if (last && last->track != id.track) inferred.push_back({*last, id, Link::Kind::inferred});
  });
}

/// For each compute kernel, the range from its launch on the host to its start.
std::vector<Range> launches_of(const Timeline& timeline, int rank) {
  std::vector<Range> launches;
  timeline.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
    if (slice.kind != SliceKind::compute) return;
    int64_t launched = 0;
    for (const Link& link : links_to(timeline, id)) {
      if (link.kind == Link::Kind::launch) launched = std::max(launched, timeline[link.from].start_ns);
    }
    launches.push_back({launched, slice.start_ns});
  });
  std::ranges::sort(launches, {}, &Range::end);
  return launches;
}

/// Splits exposed communication by what kept the next computation from running beside it.
std::vector<Phase> with_causes(const std::vector<Phase>& phases, const std::vector<Range>& launches) {
  std::vector<Phase> result;
  for (const Phase& phase : phases) {
    const auto next = std::ranges::lower_bound(launches, phase.time.end, {}, &Range::end);
    if (phase.state != State::exposed || next == launches.end()) {
      result.push_back({phase.time, phase.state == State::exposed ? State::exposed_at_the_end : phase.state});
      continue;
    }
    const int64_t launched = std::clamp(next->begin, phase.time.begin, phase.time.end);
    if (launched > phase.time.begin) result.push_back({{phase.time.begin, launched}, State::exposed_by_the_host});
    if (launched < phase.time.end) result.push_back({{launched, phase.time.end}, State::exposed});
  }
  return result;
}

}  // namespace

int64_t Trace::waiting_ns(SliceId id) const {
  const auto found = collective_of.find(id);
  return found == collective_of.end() ? 0 : timeline[id].duration_ns() - collectives[found->second].transfer_ns;
}

bool has_overlap(const Trace& trace) {
  return std::ranges::any_of(trace.phases, [](const std::vector<Phase>& phases) {
    return std::ranges::count(phases, State::overlapped, &Phase::state) > 0;
  });
}

Trace analyse(Timeline recorded) {
  Trace trace{std::move(recorded)};
  Timeline& timeline = trace.timeline;
  sort_links(timeline);
  trace.collectives = find_collectives(timeline);
  std::vector<Link> further;
  std::vector<std::vector<Range>> waiting(timeline.ranks.size());
  for (size_t index = 0; index < trace.collectives.size(); ++index) {
    const TracedCollective& call = trace.collectives[index];
    for (const SliceId member : call.members) {
      trace.collective_of[member] = index;
      if (trace.waiting_ns(member) == 0) continue;
      further.push_back({call.last_to_arrive, member, Link::Kind::peer});
      waiting[member.rank].push_back(Range{0, trace.waiting_ns(member)}.shifted(timeline[member].start_ns));
    }
  }

  trace.work = {std::numeric_limits<int64_t>::max(), 0};
  for (int rank = 0; rank < std::ssize(timeline.ranks); ++rank) {
    check_interruption();
    infer_waits(timeline, rank, further);
    check_interruption();
    trace.phases.push_back(with_causes(phases_of(timeline.ranks[rank], waiting[rank]), launches_of(timeline, rank)));
    timeline.for_each_slice(rank, [&](SliceId /*unused*/, const Slice& slice) {
      check_interruption();
      trace.time.end = std::max(trace.time.end, slice.end_ns);
      if (is_work(slice.kind) || timeline.is_own)
        trace.work = {std::min(trace.work.begin, slice.start_ns), std::max(trace.work.end, slice.end_ns)};
    });
  }
  if (trace.work.empty()) trace.work = trace.time;
  timeline.links.insert(timeline.links.end(), further.begin(), further.end());
  sort_links(timeline);
  return trace;
}

}  // namespace fusesim
