#include <algorithm>

#include "fusesim/traces/read/assembly.hpp"

namespace fusesim {
namespace {

/// A stream's work by its correlation id, which grows in the order of the host's calls.
using Work = std::vector<std::pair<int64_t, SliceId>>;

void link_rank(Timeline& timeline, int rank) {
  const auto number = [&](const Slice& slice, std::string_view key) {
    return timeline.details.number(slice.details, key, -1);
  };
  // Calls are sorted by id and start, since a profiler may restart its ids in each cycle.
  using Call = std::pair<std::pair<int64_t, int64_t>, SliceId>;
  std::vector<Call> calls;
  std::map<int64_t, Work> streams;
  std::vector<const Slice*> waits;
  timeline.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
    const int64_t correlation = correlation_of(slice, timeline.details);
    if (correlation < 0) return;
    if (slice.kind == SliceKind::host) calls.push_back({{correlation, slice.start_ns}, id});
    if (is_work(slice.kind)) streams[number(slice, "stream")].emplace_back(correlation, id);
    if (timeline.names[slice.name] == "Stream Wait Event") waits.push_back(&slice);
  });

  std::ranges::sort(calls);
  for (auto& [stream, work] : streams) {
    std::ranges::sort(work);
    for (const auto& [correlation, id] : work) {
      auto call = std::ranges::upper_bound(calls, std::pair(correlation, timeline[id].end_ns), {}, &Call::first);
      if (call != calls.begin() && std::prev(call)->first.first == correlation) --call;
      if (call != calls.end() && call->first.first == correlation)
        timeline.links.push_back({call->second, id, Link::Kind::launch});
    }
  }
  // A wait links the last work launched before the event was recorded to the first work launched after the wait.
  for (const Slice* wait : waits) {
    const Work& source = streams[number(*wait, "wait_on_stream")];
    const Work& waiting = streams[number(*wait, "stream")];
    const auto recorded = std::ranges::lower_bound(source, number(*wait, "wait_on_cuda_event_record_corr_id"), {},
                                                   &Work::value_type::first);
    const auto next = std::ranges::upper_bound(waiting, number(*wait, "correlation"), {}, &Work::value_type::first);
    if (recorded != source.begin() && next != waiting.end() &&
        timeline[(recorded - 1)->second].start_ns <= timeline[next->second].start_ns)
      timeline.links.push_back({(recorded - 1)->second, next->second, Link::Kind::wait});
  }
}

}  // namespace

void link_by_correlation(Timeline& timeline) {
  for (int rank = 0; rank < std::ssize(timeline.ranks); ++rank) link_rank(timeline, rank);
}

}  // namespace fusesim
