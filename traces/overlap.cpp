#include "fusesim/traces/overlap.hpp"

#include <algorithm>
#include <limits>
#include <optional>

#include "fusesim/base/interrupt.hpp"

namespace fusesim {
namespace {

/// How many slices of each kind are running. Collectives that wait count as `wait` too.
using Running = std::array<int, slice_kind_names.size()>;

std::optional<State> state_of(const Running& running) {
  check_interruption();
  const auto count = [&](SliceKind kind) { return running.at(static_cast<size_t>(kind)); };
  const int communicating = count(SliceKind::communication);
  if (count(SliceKind::compute) > 0) return communicating > 0 ? State::overlapped : State::compute;
  if (communicating > 0) return count(SliceKind::wait) >= communicating ? State::exposed_by_a_peer : State::exposed;
  return count(SliceKind::memory) > 0 ? std::optional(State::memory) : std::nullopt;
}

}  // namespace

std::vector<Phase> phases_of(const RankTimeline& rank, std::span<const Range> waiting) {
  struct Edge {
    int64_t time;
    SliceKind kind;
    int change;
  };
  std::vector<Edge> edges;
  const auto add = [&](Range time, SliceKind kind) {
    edges.insert(edges.end(), {{time.begin, kind, 1}, {time.end, kind, -1}});
  };
  for (const Track& track : rank.tracks) {
    for (const Slice& slice : track.slices) {
      if (is_work(slice.kind)) add(slice.time(), slice.kind);
    }
  }
  for (const Range time : waiting) add(time, SliceKind::wait);
  std::ranges::stable_sort(edges, {}, &Edge::time);

  std::vector<Phase> phases;
  Running running{};
  int64_t previous = 0;
  for (const Edge& edge : edges) {
    if (const auto state = state_of(running); state && edge.time > previous) {
      if (phases.empty() || phases.back().state != *state || phases.back().time.end != previous)
        phases.push_back({{previous, previous}, *state});
      phases.back().time.end = edge.time;
    }
    running.at(static_cast<size_t>(edge.kind)) += edge.change;
    previous = edge.time;
  }
  return phases;
}

int64_t Overlap::exposed_ns() const {
  int64_t sum = 0;
  for (const State state : exposed_states) sum += in(state);
  return sum;
}

Overlap overlap_in(std::span<const Phase> phases, Range window) {
  Overlap overlap;
  auto phase = std::ranges::upper_bound(phases, window.begin, {}, [](const Phase& each) { return each.time.end; });
  for (; phase != phases.end() && phase->time.begin < window.end; ++phase) {
    overlap.state_ns.at(static_cast<size_t>(phase->state)) += phase->time.overlap(window).size();
  }
  return overlap;
}

Overlap measure_overlap(const RankTimeline& rank) {
  return overlap_in(phases_of(rank), {0, std::numeric_limits<int64_t>::max()});
}

}  // namespace fusesim
