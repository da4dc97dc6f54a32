#include "fusesim/sim/replay/host_waits.hpp"

#include <algorithm>
#include <optional>
#include <queue>

#include "fusesim/base/text.hpp"
#include "fusesim/traces/analysis/host_ops.hpp"
#include "fusesim/traces/read/kernel_names.hpp"

namespace fusesim::replay {
namespace {

class HostWatcher {
 public:
  HostWatcher(const Timeline& timeline, int rank) : timeline_(timeline), rank_(rank) {
    timeline.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
      if (!is_work(slice.kind)) return;
      by_end_.emplace(slice.end_ns, id);
      for (const Link& link : links_to(timeline, id)) {
        if (link.kind == Link::Kind::launch) launches_[{timeline[link.from].start_ns, link.from}].push_back(id);
      }
    });
  }

  std::map<SliceId, HostWait> find() {
    std::map<SliceId, HostWait> waits;
    const Slice* before = nullptr;
    for (const auto& [call, work] : launches_) {
      const auto& [time, id] = call;
      if (before != nullptr) {
        std::optional<HostWait> wait = for_known_kernel(*before, time);
        if (!wait) wait = for_room_in_the_queue(*before, time);
        if (!wait) wait = for_any_kernel(*before, time);
        if (wait) waits.emplace(id, *wait);
      }
      note_launch(work);
      before = &timeline_[id];
    }
    return waits;
  }

 private:
  void note_launch(const std::vector<SliceId>& work) {
    for (const SliceId id : work) last_on_stream_[id.track] = id;
    queued_.push(timeline_[work.back()].end_ns);
    const auto known = timeline_.classes.find(timeline_[work.front()].name);
    // The host cannot poll between the kernels of one graph launch.
    const bool is_polled = work.size() == 1 && known != timeline_.classes.end() && known->second.host_waits;
    polled_ = is_polled ? std::optional(work.front()) : std::nullopt;
  }

  /// Detects polling for a kernel that is known to be polled. Its result may be written before it ends.
  std::optional<HostWait> for_known_kernel(const Slice& before, int64_t launch_ns) const {
    if (!polled_ || launch_ns < timeline_[*polled_].start_ns) return std::nullopt;
    return HostWait{*polled_, before.duration_ns()};
  }

  /// Detects a full launch queue. A driver queues about a thousand launches, then blocks until a kernel ends.
  std::optional<HostWait> for_room_in_the_queue(const Slice& before, int64_t launch_ns) {
    constexpr size_t long_queue = 512;
    constexpr int64_t longest_free_launch_ns = 15'000;
    while (!queued_.empty() && queued_.top() <= before.start_ns) queued_.pop();
    const auto after = by_end_.upper_bound(std::min(before.end_ns, launch_ns));
    if (queued_.size() < long_queue || before.duration_ns() <= longest_free_launch_ns || after == by_end_.begin())
      return std::nullopt;
    const auto& [end, work] = *std::prev(after);
    if (end <= before.start_ns) return std::nullopt;
    return HostWait{work, launch_ns - end};
  }

  /// Detects a long silence of the host that ends just as a stream runs out of work.
  std::optional<HostWait> for_any_kernel(const Slice& before, int64_t launch_ns) const {
    constexpr int64_t longest_wake_ns = 100'000;
    constexpr int64_t shortest_silence_ns = 200'000;
    constexpr int64_t silences_a_wake = 10;
    std::optional<SliceId> last;
    for (const auto& [track, id] : last_on_stream_) {
      if (timeline_[id].end_ns <= launch_ns && (!last || timeline_[id].end_ns > timeline_[*last].end_ns)) last = id;
    }
    if (!last) return std::nullopt;
    const Range silence{before.end_ns, timeline_[*last].end_ns};
    const int64_t wake = launch_ns - silence.end;
    if (wake > longest_wake_ns || silence.size() < std::max(shortest_silence_ns, silences_a_wake * wake))
      return std::nullopt;
    const int64_t busy = busy_within(silence);
    return 2 * busy < silence.size() ? std::optional(HostWait{*last, before.duration_ns() + busy}) : std::nullopt;
  }

  /// The total time of the host's innermost slices that begin in this range, except queries, polls and waits.
  int64_t busy_within(Range range) const {
    int64_t busy = 0;
    for (const Track& track : timeline_.ranks[rank_].tracks) {
      auto slice = std::ranges::lower_bound(track.slices, range.begin, {}, &Slice::start_ns);
      for (; slice != track.slices.end() && slice->start_ns < range.end; ++slice) {
        const bool has_children = slice + 1 != track.slices.end() && (slice + 1)->depth > slice->depth;
        if (slice->kind != SliceKind::host || has_children) continue;
        const std::string name = lower_case(timeline_.names[slice->name]);
        const auto holds = [&](const char* word) { return matches(name, word); };
        if (std::ranges::none_of(std::array{"query", "poll", "wait"}, holds))
          busy += slice->time().overlap(range).size();
      }
    }
    return busy;
  }

  const Timeline& timeline_;
  int rank_;
  std::map<std::pair<int64_t, SliceId>, std::vector<SliceId>> launches_;
  std::map<int64_t, SliceId> by_end_;
  std::map<int, SliceId> last_on_stream_;
  std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> queued_;  ///< When each launch's work ends.
  std::optional<SliceId> polled_;
};

}  // namespace

std::map<SliceId, HostWait> unrecorded_host_waits(const Timeline& timeline, int rank) {
  return timeline.is_own ? std::map<SliceId, HostWait>{} : HostWatcher(timeline, rank).find();
}

}  // namespace fusesim::replay
