#pragma once

#include <cstdint>
#include <vector>

// A schedule with its costs worked out, as plain numbers that are sent unchanged to the engine's process. Times are in
// seconds, and rates in bytes per second.

namespace fusesim::engine {

inline constexpr int32_t none = -1;

/// One step of a lane. In order, it waits for a flag, for the host, and for its SMs or copy engine; `delay` passes; its
/// bytes flow; it signals. Most activities do only some of this.
struct Activity {
  double not_before = 0;
  double delay = 0;
  double bytes = 0;
  double rate = 0;  ///< The flow's rate when nothing else runs.
  double sms = 0;
  /// A kernel beside this transfer takes 1 + `pressure` times as long. The transfer takes 1 + `yield` times as long
  /// beside a kernel.
  float pressure = 0;
  float yield = 0;
  /// The activity's power draw. A kernel's clock falls when it and the transfers beside it draw more than is available.
  float watts = 0;
  float watts_available = 0;
  double signal_delay = 0;

  int32_t next = none;  ///< The next activity in the lane.
  int32_t route_begin = 0;
  int32_t route_size = 0;
  int32_t wait_flag = none;
  int32_t wait_count = 0;
  int32_t signal_flag = none;
  int32_t early_flag = none;   ///< The flag that is raised as soon as the bytes begin to flow.
  int32_t signal_rank = none;  ///< The first rank to signal, or none for every rank.
  int32_t signal_ranks = 1;    ///< The number of ranks to signal.
  int32_t signal_stride = 1;   ///< The distance between the signalled ranks.

  bool is_kernel = false;
  /// If false, the activity takes the SMs that are left, and slows down if they are fewer than it wants.
  bool reserves_sms = false;
  bool holds_copy_engine = false;

  double solo_flow() const { return bytes > 0 ? bytes / rate : 0; }
  bool operator==(const Activity&) const = default;
};

/// One stream of a rank. A rank's streams are followed by lanes that only carry parts of its exchanges.
struct Lane {
  int32_t rank = 0;
  int32_t first = none;
  bool is_stream = true;
};

/// A simulated rank whose flag a signal raises, and by how much.
struct Target {
  int32_t rank = 0;
  int32_t count = 1;
};

struct Plan {
  struct Header {
    int32_t ranks = 0;
    int32_t copies = 1;  ///< The number of real ranks that each simulated rank stands for.
    int32_t flags = 0;
    int32_t sms = 0;
    int32_t copy_engines = 0;
    double sm_scaling = 1;
    double time_scale = 1;           ///< Roughly the plan's duration. The engine counts time in this unit.
    bool solves_every_flow = false;  ///< No flow bypasses SimGrid, so that tests can compare the two.
  };

  Header header;
  std::vector<double> capacities;  ///< The capacity of each shared resource.
  std::vector<int32_t> routes;     ///< The routes' resources, each listed as often as a byte of the flow passes it.
  std::vector<Lane> lanes;
  std::vector<Activity> activities;
  /// In a plan whose ranks stand for classes, `signal_rank` and `signal_ranks` select from this list.
  std::vector<Target> targets;
};

/// Calls `visit(rank, count)` for each simulated rank whose flag the activity's signal raises.
template <typename Visit>
void for_each_target(const Plan& plan, const Activity& sender, const Visit& visit) {
  const Plan::Header& header = plan.header;
  // Every real rank that the sender stands for signals all ranks.
  for (int32_t rank = 0; sender.signal_rank == none && rank < header.ranks; ++rank) visit(rank, header.copies);
  for (int32_t index = 0; sender.signal_rank != none && index < sender.signal_ranks; ++index) {
    const int32_t at = sender.signal_rank + index * sender.signal_stride;
    plan.targets.empty() ? visit(at % header.ranks, 1) : visit(plan.targets[at].rank, plan.targets[at].count);
  }
}

/// When an activity passed its flag, began, and ended. The times are negative if it never ran.
struct Span {
  double released = -1;
  double start = -1;
  double end = -1;
};

}  // namespace fusesim::engine
