#include <algorithm>

#include "fusesim/sim/replay/host_waits.hpp"
#include "fusesim/sim/replay/stream_waits.hpp"
#include "fusesim/sim/replay/workload.hpp"
#include "fusesim/traces/analysis/host_ops.hpp"

// Each slice keeps its recorded delay after its last dependency. Its delay after any other is capped at a usual gap.

namespace fusesim::replay {
namespace {

constexpr int64_t usual_stream_gap_ns = 1'000;
constexpr int64_t usual_launch_ns = 5'000;
/// A slice that starts more than this after all its known dependencies has a cause that was not recorded.
constexpr int64_t longest_explained_ns = 100'000;

/// A dependency of a slice: the moment that it must follow, and the recorded time at which that was satisfied.
struct Bound {
  int moment = Graph::origin;
  int64_t ready_ns = 0;
  Edge::Cause cause = Edge::Cause::order;
};

class TraceConverter {
 public:
  TraceConverter(const Trace& trace, Workload& workload)
      : trace_(trace), timeline_(trace.timeline), workload_(workload), graph_(workload.graph) {}

  void convert() {
    ends_.resize(timeline_.ranks.size());
    for (int rank = 0; rank < std::ssize(timeline_.ranks); ++rank) add_items(rank);
    if (graph_.items.empty()) fail("the trace holds no work of a device; profile with the CUDA activity");
    for (int rank = 0; rank < std::ssize(timeline_.ranks); ++rank) add_host(rank);
    join_collectives();
    const bool records_waits = std::ranges::count(timeline_.links, Link::Kind::wait, &Link::kind) > 0;
    if (!records_waits && !timeline_.is_own && !trace_.collectives.empty()) waits_ = implied_stream_waits(timeline_);
    for (size_t index = 0; index < graph_.items.size(); ++index) {
      Item& item = graph_.items[index];
      bound_start(item, index);
      if (item.piece != none) continue;
      if (timeline_[item.slice].kind == SliceKind::host) {
        link(item.start, item.end, timeline_[item.slice].duration_ns(), Edge::Cause::host);
        continue;
      }
      if (only_waits(item.slice)) {
        release(item);
        continue;
      }
      item.piece = graph_.add_piece({.ns = static_cast<double>(timeline_[item.slice].duration_ns())});
      link(item.start, item.end, 0, Edge::Cause::order, item.piece);
    }
    if (unexplained_ns_ > trace_.work.size() / 100)
      assume(fmt::format("gaps of {} in all have no recorded cause, so no faster device or wire shortens them",
                         format_nanoseconds(unexplained_ns_)));
    if (!records_waits && !trace_.collectives.empty())
      assume("the trace records no waits between streams, so they are inferred from times and the order of launches");
  }

 private:
  void assume(std::string text) { workload_.assumptions.insert(std::move(text)); }
  int64_t time_of(int moment) const { return static_cast<int64_t>(graph_.recorded_ns[moment]); }
  const Item* item_of(SliceId id) const { return numbers_.contains(id) ? &graph_.items[numbers_.at(id)] : nullptr; }

  void link(int from, int to, int64_t lag, Edge::Cause cause = Edge::Cause::order, int piece = none) {
    graph_.edges.push_back({from, to, static_cast<double>(lag), cause, piece});
  }

  bool only_waits(SliceId id) const {
    const Slice& slice = timeline_[id];
    return timeline_.is_own && (slice.kind == SliceKind::wait || timeline_.names[slice.name].starts_with("wait") ||
                                std::ranges::count(links_to(timeline_, id), Link::Kind::release, &Link::kind) > 0);
  }

  void add_items(int rank) {
    std::vector<SliceId> slices;
    timeline_.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
      // A serving engine's host holds a stream up while it schedules.
      const bool holds_stream =
          slice.kind == SliceKind::wait || (slice.kind == SliceKind::host && timeline_.track_of(id).on_device);
      if (is_work(slice.kind) || (timeline_.is_own && holds_stream)) slices.push_back(id);
    });
    std::ranges::stable_sort(slices, {}, [&](SliceId id) { return timeline_[id].start_ns; });
    for (const SliceId id : slices) {
      numbers_[id] = graph_.items.size();
      ends_[timeline_.is_own ? 0 : rank].emplace(timeline_[id].end_ns, id);
      graph_.items.push_back({id, graph_.add_moment(timeline_[id].start_ns), graph_.add_moment(timeline_[id].end_ns)});
    }
  }

  /// The rank's last item to end before `time`. In fusesim's own traces it may be on any rank.
  const Item* last_before(int rank, int64_t time) const {
    const auto& ends = ends_[timeline_.is_own ? 0 : rank];
    const auto after = ends.lower_bound(time);
    return after == ends.begin() ? nullptr : item_of(std::prev(after)->second);
  }

  void await_all_streams(int rank, int moment) {
    const std::vector<Track>& tracks = timeline_.ranks[rank].tracks;
    for (int track = 0; track < std::ssize(tracks); ++track) {
      const std::vector<Slice>& slices = tracks[track].slices;
      const auto begun = std::ranges::lower_bound(slices, time_of(moment), {}, &Slice::start_ns) - slices.begin();
      const Item* last = item_of({rank, track, static_cast<int>(begun) - 1});
      if (last != nullptr && time_of(last->end) <= time_of(moment)) link(last->end, moment, 0);
    }
  }

  /// Makes a launch wait for the awaited work. Returns the time until which the host was busy after its last call.
  int64_t await_before_launch(const HostWait& wait, int last_call, int launch) {
    const Item* awaited = item_of(wait.awaited);
    if (awaited == nullptr || time_of(awaited->end) <= time_of(last_call)) return time_of(launch);
    link(awaited->end, launch, time_of(launch) - time_of(awaited->end), Edge::Cause::host);
    return std::min(time_of(launch), time_of(last_call) + wait.busy_ns);
  }

  /// The host's calls, as (time, whether it launches rather than synchronises, slice).
  std::set<std::tuple<int64_t, bool, SliceId>> host_calls(int rank) {
    // At equal times, a synchronisation sorts before a launch.
    std::set<std::tuple<int64_t, bool, SliceId>> calls;
    timeline_.for_each_slice(rank, [&](SliceId id, const Slice& slice) {
      for (const Link& each : links_to(timeline_, id)) {
        if (each.kind == Link::Kind::launch && launches_.emplace(each.from, none).second)
          calls.emplace(timeline_[each.from].start_ns, true, each.from);
      }
      if (slice.kind != SliceKind::host || timeline_.is_own) return;
      const std::string& name = timeline_.names[slice.name];
      if (name.ends_with("StreamSynchronize") || name.ends_with("DeviceSynchronize") ||
          std::ranges::count(links_to(timeline_, id), Link::Kind::release, &Link::kind) > 0)
        calls.emplace(slice.end_ns, false, id);
    });
    return calls;
  }

  /// All of a rank's threads count as one, which launches and synchronises in the recorded order.
  void add_host(int rank) {
    const std::map<SliceId, HostWait> waits = unrecorded_host_waits(timeline_, rank);
    int last = Graph::origin;
    for (const auto& [time, launches, id] : host_calls(rank)) {
      const int moment = graph_.add_moment(time);
      int64_t busy_until = time;
      if (launches) {
        launches_[id] = moment;
        if (waits.contains(id)) busy_until = await_before_launch(waits.at(id), last, moment);
      } else if (const Item* work = last_before(rank, time + 1)) {
        const int64_t began = timeline_[id].start_ns;
        link(work->end, moment, time - std::max(time_of(work->end), began));
        if (timeline_.names[timeline_[id].name].ends_with("DeviceSynchronize")) await_all_streams(rank, moment);
        if (time_of(work->end) > began) busy_until = std::max(began, time_of(last));
      }
      link(last, moment, busy_until - time_of(last), last == Graph::origin ? Edge::Cause::order : Edge::Cause::host);
      last = moment;
    }
  }

  /// A collective moves its data once its last rank has arrived. Ranks are aligned by their ends.
  void join_collectives() {
    std::map<std::tuple<std::string, int64_t, int, std::string>, int64_t> fastest;
    for (const TracedCollective& call : trace_.collectives) {
      int64_t& least =
          fastest.try_emplace({call.op, call.bytes, call.ranks, call.group}, call.transfer_ns).first->second;
      least = std::min(least, call.transfer_ns);
    }
    for (const TracedCollective& call : trace_.collectives) {
      int64_t transfer = call.transfer_ns;
      if (std::ssize(call.members) < std::max(call.ranks, 2) && call.ranks != 1) {
        if (call.bytes > 0) transfer = fastest.at({call.op, call.bytes, call.ranks, call.group});
        assume(call.bytes > 0 ? "some ranks are not traced: the fastest call of each collective is taken as its "
                                "transfer time, and the rest as waiting, which keeps its length"
                              : "some ranks are not traced, and collectives of unknown size count wholly as transfer");
      }
      const int piece = graph_.add_piece({Piece::Resource::wire, static_cast<double>(transfer)});
      const Range last = timeline_[call.last_to_arrive].time();
      const int meeting = graph_.add_moment(last.begin);
      const int flowing = graph_.add_moment(last.end - transfer);
      link(meeting, flowing, call.transfer_ns - transfer, Edge::Cause::waiting);
      for (const SliceId member : call.members) {
        Item& item = graph_.items[numbers_.at(member)];
        const int64_t skew = timeline_[member].end_ns - last.end;
        item.piece = piece;
        link(item.start, meeting, -skew, Edge::Cause::arrival);
        link(flowing, item.end, skew, Edge::Cause::order, piece);
      }
    }
  }

  /// The dependency on the launch call. If a call launches several kernels on a stream, only the first depends on it.
  std::optional<Bound> launch_of(SliceId id) {
    for (const Link& each : links_to(timeline_, id)) {
      if (each.kind != Link::Kind::launch || !launched_on_.emplace(each.from, id.track).second) continue;
      // A call that blocks, as a copy's does, has queued its work long before it returns.
      const Slice& call = timeline_[each.from];
      const int64_t start = timeline_[id].start_ns;
      const bool blocks = call.end_ns > start && call.duration_ns() > longest_explained_ns;
      return Bound{launches_.at(each.from), std::min(blocks ? call.start_ns : call.end_ns, start), Edge::Cause::host};
    }
    return std::nullopt;
  }

  std::vector<Bound> bounds_of(const Item& item, size_t index) {
    std::vector<Bound> bounds;
    const auto after = [&](const Item* other) {
      if (other != nullptr) bounds.push_back({other->end, time_of(other->end)});
    };
    const Item*& previous = last_on_track_[{item.slice.rank, item.slice.track}];
    after(previous);
    previous = &item;
    for (const Link& each : links_to(timeline_, item.slice)) {
      if (each.kind == Link::Kind::wait || each.kind == Link::Kind::inferred) after(item_of(each.from));
    }
    if (const auto waits = waits_.awaited.find(item.slice); waits != waits_.awaited.end()) {
      for (const SliceId awaited : waits->second) after(item_of(awaited));
    }
    const std::optional<Bound> launch = launch_of(item.slice);
    if (launch) bounds.push_back(*launch);
    // Assume that a collective depends on the kernel just before it, and the kernel just after it on the collective.
    const Item* before = index > 0 && !timeline_.is_own ? &graph_.items[index - 1] : nullptr;
    if (before != nullptr && before->slice.rank == item.slice.rank && time_of(before->end) <= time_of(item.start) &&
        graph_.communicates(*before) != graph_.communicates(item) && !waits_.without_a_wait.contains(item.slice))
      after(before);
    if (bounds.empty()) after(last_before(item.slice.rank, time_of(item.start)));
    return bounds;
  }

  void bound_start(const Item& item, size_t index) {
    const int64_t start = time_of(item.start);
    const std::vector<Bound> bounds = bounds_of(item, index);
    if (bounds.empty()) return link(Graph::origin, item.start, start);
    const Bound& last = *std::ranges::max_element(bounds, {}, &Bound::ready_ns);
    if (start - last.ready_ns > longest_explained_ns) unexplained_ns_ += start - last.ready_ns;
    for (const Bound& bound : bounds) {
      const int64_t usual = timeline_.is_own                   ? 0
                            : bound.cause == Edge::Cause::host ? usual_launch_ns
                                                               : usual_stream_gap_ns;
      const int64_t slack = start - bound.ready_ns;
      link(bound.moment, item.start,
           bound.ready_ns - time_of(bound.moment) + (&bound == &last ? slack : std::min(slack, usual)), bound.cause);
    }
  }

  /// The last item to end during a wait: on another rank if it waits for a peer, and otherwise on its own rank.
  const Item* likely_cause(const Item& wait, bool awaits_peer) const {
    const auto& ends = ends_.front();
    for (auto each = ends.lower_bound(time_of(wait.end)); each != ends.begin();) {
      const auto& [end, id] = *--each;
      if (end <= time_of(wait.start)) break;
      if ((id.rank != wait.slice.rank) == awaits_peer) return item_of(id);
    }
    return nullptr;
  }

  /// Links a wait to what ended it, which a measured trace does not record. The rest of a wait for a peer is transfer.
  void release(const Item& item) {
    const auto links = links_to(timeline_, item.slice);
    const auto known = std::ranges::find(links, Link::Kind::release, &Link::kind);
    // In a simulated run, a wait that nothing released is the ranks' skew, which no wire shortens.
    const bool awaits_peer =
        known == links.end() && timeline_.simulation.empty() && timeline_[item.slice].kind == SliceKind::communication;
    const Item* cause = known != links.end() ? item_of(known->from) : likely_cause(item, awaits_peer);
    if (cause == nullptr && known != links.end() && timeline_[known->from].kind == SliceKind::host)
      return link(item.start, item.end, timeline_[item.slice].duration_ns(), Edge::Cause::host);
    const int from = cause != nullptr ? cause->end : item.start;
    const int64_t rest = time_of(item.end) - time_of(from);
    link(item.start, item.end, 0);
    if (!awaits_peer) return link(from, item.end, rest);
    const int reach = workload_.add_reach({.wire = Wire::link});
    link(from, item.end, 0, Edge::Cause::order,
         graph_.add_piece({Piece::Resource::wire, static_cast<double>(rest), none, reach}));
  }

  const Trace& trace_;
  const Timeline& timeline_;
  Workload& workload_;
  Graph& graph_;
  std::map<SliceId, size_t> numbers_;
  std::vector<std::multimap<int64_t, SliceId>> ends_;
  std::map<SliceId, int> launches_;
  StreamWaits waits_;
  std::set<std::pair<SliceId, int>> launched_on_;
  std::map<std::pair<int, int>, const Item*> last_on_track_;
  int64_t unexplained_ns_ = 0;
};

/// A long kernel that is bound by FLOPs fills the device. So two that did not overlap never do, whatever their streams.
void take_turns_on_the_device(Graph& graph) {
  constexpr double shortest_filling_ns = 20'000;
  const Item* last = nullptr;
  for (const Item& item : graph.items) {
    if (item.piece == none) continue;
    const Piece& piece = graph.pieces[item.piece];
    if (piece.resource != Piece::Resource::flops || piece.ns < shortest_filling_ns) continue;
    if (last != nullptr && last->slice.rank == item.slice.rank && last->slice.track != item.slice.track &&
        graph.recorded_ns[last->end] <= graph.recorded_ns[item.start])
      graph.edges.push_back({last->end, item.start});
    last = &item;
  }
}

}  // namespace

int Workload::add_shape(const Shape& shape) {
  const auto [entry, is_new] = shape_numbers_.try_emplace(shape, static_cast<int>(shapes.size()));
  if (is_new) shapes.push_back(shape);
  return entry->second;
}

int Workload::add_reach(const Reach& reach) {
  const auto [entry, is_new] = reach_numbers_.try_emplace(reach, static_cast<int>(reaches.size()));
  if (is_new) reaches.push_back(reach);
  return entry->second;
}

Workload workload_of(Trace trace) {
  Workload workload;
  TraceConverter(trace, workload).convert();
  describe_pieces(trace, workload);
  take_turns_on_the_device(workload.graph);
  workload.keeps_its_contention = workload.graph.items.size() > most_contending_items;
  if (workload.keeps_its_contention && has_overlap(trace)) {
    workload.assumptions.insert(
        fmt::format("past {} kernels, contention stays as it was recorded; profile fewer steps to have it simulated",
                    most_contending_items));
  }
  workload.measured = std::chrono::nanoseconds(trace.work.size());
  workload.recorded = std::move(trace.timeline);
  // Drop the inferred links: analysing the timeline again finds them anew.
  std::erase_if(workload.recorded.links, [&](const Link& link) {
    return link.kind > Link::Kind::wait && (!workload.recorded.is_own || link.kind != Link::Kind::release);
  });
  return workload;
}

}  // namespace fusesim::replay
