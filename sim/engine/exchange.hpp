#pragma once

#include <map>
#include <span>

#include "fusesim/sim/engine/routes.hpp"

// Interleaved transfers. With a flow for each pair of ranks, sharing out bandwidth would cost the fourth power of the
// ranks. So for each kind of wire, an exchange has one flow out of each sender and one into each receiver. Data has
// landed when both have ended, as on a fabric with no back-pressure.

namespace fusesim::engine {

// Each flag of the schedule is two flags in the plan: one counts what has landed, and one what has begun to arrive.
inline int32_t landed(Flag flag) { return 2 * static_cast<int>(flag); }
inline int32_t arriving(Flag flag) { return 2 * static_cast<int>(flag) + 1; }

/// The bytes of an exchange that pass the same resources.
struct Share {
  Route route;
  double bytes = 0;  ///< The bytes, including the mover's overhead.
};

/// Consecutive ranks that have the same latency from a sender.
struct Receivers {
  int32_t first = 0;
  int32_t count = 1;
  Seconds latency{};
};

/// The sender's side of an exchange.
struct Outflow {
  std::vector<Share> shares;  ///< The shares, the slowest first.
  std::vector<Receivers> receivers;
  std::vector<std::pair<int, int64_t>> payloads;  ///< The payload bytes sent to each other rank.
  double payload = 0;
  Seconds time{};  ///< The time of all shares, which keep pace with each other.
  bool crosses_nodes = false;
};

/// Appends a lane that is not a stream. The plan's lanes must be sorted by rank afterwards.
void add_lane(Lowered& result, int rank, std::span<const Activity> activities, Bound bound = Bound::latency);

class Exchanges {
 public:
  Exchanges(const System& system, Routes& routes, Lowered& result)
      : system_(system), routes_(routes), result_(result) {}

  /// Returns the sender's side of an exchange, and records what the receivers get.
  Outflow send(int rank, std::span<const Task> transfers);

  /// Adds the receivers' flows, and makes their waits count them. Call it once all ranks have sent.
  void receive(bool with_latency);

 private:
  struct Inflow {
    int signals = 0;
    std::vector<Share> shares;
  };

  const System& system_;
  Routes& routes_;
  Lowered& result_;
  std::map<std::pair<int, int32_t>, Inflow> inflows_;  ///< The inflows by rank and landed flag.
};

}  // namespace fusesim::engine
