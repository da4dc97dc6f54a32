#pragma once

#include <span>

#include "fusesim/traces/timeline.hpp"

namespace fusesim {

/// What a rank's device is doing. In `exposed` and the later states, it communicates and does not compute.
enum class State : uint8_t {
  compute,
  overlapped,
  memory,
  exposed,              ///< The next computation is queued behind the communication.
  exposed_by_a_peer,    ///< The collective waits for another rank to arrive.
  exposed_by_the_host,  ///< The host has not yet launched the next computation.
  exposed_at_the_end,   ///< No computation is left.
};

struct StateName {
  const char* key;
  const char* text;
};

inline constexpr std::array<StateName, 7> state_names{{{"compute", "compute alone"},
                                                       {"overlapped", "overlapped"},
                                                       {"memory", "copies alone"},
                                                       {"dependency", "compute waits for it"},
                                                       {"peer", "a peer is late"},
                                                       {"host", "no compute is launched"},
                                                       {"end", "no compute is left"}}};

inline constexpr std::array exposed_states{State::exposed, State::exposed_by_a_peer, State::exposed_by_the_host,
                                           State::exposed_at_the_end};

constexpr const StateName& name_of(State state) { return state_names.at(static_cast<size_t>(state)); }

struct Phase {
  Range time;
  State state = State::compute;
};

/// A rank's phases in order of time; it is idle between them. `waiting` lists when its collectives only wait for a
/// peer. Exposure whose cause the slices alone do not show is left as `exposed`.
std::vector<Phase> phases_of(const RankTimeline& rank, std::span<const Range> waiting = {});

/// The time in each state. Compute and communication are thus the lengths of the unions of their slices.
struct Overlap {
  std::array<int64_t, state_names.size()> state_ns{};

  int64_t in(State state) const { return state_ns.at(static_cast<size_t>(state)); }
  int64_t exposed_ns() const;
  int64_t compute_ns() const { return in(State::compute) + in(State::overlapped); }
  int64_t communication_ns() const { return in(State::overlapped) + exposed_ns(); }
  int64_t busy_ns() const { return compute_ns() + exposed_ns() + in(State::memory); }
};

Overlap overlap_in(std::span<const Phase> phases, Range window);
Overlap measure_overlap(const RankTimeline& rank);

}  // namespace fusesim
