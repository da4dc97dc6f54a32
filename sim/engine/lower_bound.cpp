#include "fusesim/sim/engine/lower_bound.hpp"

#include <algorithm>
#include <queue>
#include <span>
#include <utility>

namespace fusesim::engine {
namespace {

/// Runs the lanes with no contention. Signals land in order of time, so a wait ends with its last signal.
class FreeRun {
 public:
  explicit FreeRun(const Plan& plan)
      : plan_(plan),
        flags_(static_cast<size_t>(plan.header.ranks) * plan.header.flags),
        waiting_(plan.header.ranks),
        is_awaited_(plan.header.flags) {
    for (const Activity& activity : plan.activities) {
      if (activity.wait_flag != none) is_awaited_[activity.wait_flag] = true;
    }
  }

  double end() && {
    for (const Lane& lane : plan_.lanes) advance(lane.rank, {lane.first, 0}, 0);
    while (!signals_.empty()) {
      const Landing landing = signals_.top();
      signals_.pop();
      for_each_target(plan_, *landing.sender, [&](int32_t rank, int32_t count) {
        flag(rank, landing.flag) += count;
        woken_.swap(waiting_[rank]);
        for (const Cursor cursor : woken_) advance(rank, cursor, landing.time);
        woken_.clear();
      });
    }
    return end_;
  }

 private:
  struct Cursor {
    int32_t activity;
    double time;
  };

  struct Landing {
    double time;
    const Activity* sender;
    int32_t flag;

    bool operator<(const Landing& other) const { return time > other.time; }
  };

  int32_t& flag(int32_t rank, int32_t number) {
    return flags_[static_cast<size_t>(rank) * plan_.header.flags + number];
  }

  void advance(int32_t rank, Cursor cursor, double now) {
    while (cursor.activity != none) {
      const Activity& activity = plan_.activities[cursor.activity];
      if (activity.wait_flag != none && flag(rank, activity.wait_flag) < activity.wait_count)
        return waiting_[rank].push_back(cursor);
      const double flowing = std::max({cursor.time, now, activity.not_before}) + activity.delay;
      cursor = {activity.next, flowing + activity.solo_flow()};
      end_ = std::max(end_, cursor.time);
      if (activity.early_flag != none && is_awaited_[activity.early_flag])
        signals_.push({flowing, &activity, activity.early_flag});
      if (activity.signal_flag != none)
        signals_.push({cursor.time + activity.signal_delay, &activity, activity.signal_flag});
    }
  }

  const Plan& plan_;
  std::vector<int32_t> flags_;
  std::vector<std::vector<Cursor>> waiting_;
  std::vector<bool> is_awaited_;
  std::vector<Cursor> woken_;
  std::priority_queue<Landing> signals_;
  double end_ = 0;
};

}  // namespace

Seconds lower_bound(const Plan& plan) {
  std::vector<double> busy(plan.capacities.size() + plan.header.ranks);
  for (const Lane& lane : plan.lanes) {
    for (int32_t index = lane.first; index != none; index = plan.activities[index].next) {
      const Activity& activity = plan.activities[index];
      for (const int32_t resource : std::span(plan.routes).subspan(activity.route_begin, activity.route_size))
        busy[resource] += activity.bytes / plan.capacities[resource];
      // SMs that communicate leave power to the others, so they count only if speed is proportional to the SM count.
      if (activity.is_kernel || (activity.reserves_sms && plan.header.sm_scaling == 1))
        busy[plan.capacities.size() + lane.rank] += activity.solo_flow() * activity.sms / plan.header.sms;
    }
  }
  return Seconds(std::max(FreeRun(plan).end(), std::ranges::max(busy)));
}

}  // namespace fusesim::engine
