#include "fusesim/sim/replay/stream_waits.hpp"

#include <algorithm>
#include <deque>
#include <optional>

#include "fusesim/traces/analysis/host_ops.hpp"

// PyTorch gives a collective a stream of its own. That stream first waits for all that was launched on the caller's,
// and the caller's stream waits for it at `wait()`. Both are a StreamWaitEvent on the host, which names no stream.

namespace fusesim::replay {
namespace {

/// A call of the host: the launch of `work`, or else a wait of some stream.
struct StreamCall {
  int64_t time_ns = 0;
  int64_t start_ns = 0;
  std::optional<SliceId> work;
  bool is_in_a_graph = false;

  auto operator<=>(const StreamCall&) const = default;
};

std::vector<StreamCall> stream_calls(const Timeline& timeline, int rank) {
  std::vector<StreamCall> calls;
  timeline.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
    if (slice.kind == SliceKind::host && timeline.names[slice.name].ends_with("StreamWaitEvent"))
      calls.push_back({slice.start_ns});
    if (slice.kind != SliceKind::compute && slice.kind != SliceKind::communication) return;
    for (const Link& link : links_to(timeline, id)) {
      if (link.kind != Link::Kind::launch) continue;
      const Slice& call = timeline[link.from];
      calls.push_back(
          {call.start_ns, slice.start_ns, id, timeline.names[call.name].find("Graph") != std::string::npos});
    }
  });
  std::ranges::sort(calls);
  return calls;
}

void add_waits(const Timeline& timeline, int rank, StreamWaits& result) {
  // Work that overlapped its supposed cause did not wait for it.
  const auto link = [&](SliceId from, SliceId to) {
    const bool is_before = timeline[from].end_ns <= timeline[to].start_ns;
    if (is_before && from.track != to.track) result.awaited[to].push_back(from);
    return is_before;
  };
  std::optional<SliceId> last_kernel;
  std::deque<SliceId> unawaited;
  int waits = 0;
  bool records_waits = false;
  for (const StreamCall& call : stream_calls(timeline, rank)) {
    if (!call.work) {
      ++waits;
      records_waits = true;
    } else if (timeline[*call.work].kind == SliceKind::communication) {
      if (last_kernel) link(*last_kernel, *call.work);
      if (last_kernel && last_kernel->track == call.work->track) continue;
      unawaited.push_back(*call.work);
      waits = std::max(waits - 1, 0);
    } else {
      if (records_waits && waits == 0 && !call.is_in_a_graph) result.without_a_wait.insert(*call.work);
      // Collectives are taken to be awaited in the order of their launch.
      for (; waits > 0 && !unawaited.empty() && link(unawaited.front(), *call.work); --waits) unawaited.pop_front();
      waits = 0;
      last_kernel = call.work;
    }
  }
}

}  // namespace

StreamWaits implied_stream_waits(const Timeline& timeline) {
  StreamWaits waits;
  for (int rank = 0; rank < std::ssize(timeline.ranks); ++rank) add_waits(timeline, rank, waits);
  return waits;
}

}  // namespace fusesim::replay
