#include "fusesim/sim/engine/dispatcher.hpp"

#include <algorithm>
#include <cmath>
#include <queue>
#include <tuple>
#include <utility>

#include "fusesim/models/hardware/power.hpp"

namespace fusesim::engine {
namespace {

constexpr double no_sms = 1e-9;
/// A kernel with no SMs keeps its flow at this share of its rate, since SimGrid cannot run a flow at rate zero.
constexpr double stalled = 1e-13;

/// SimGrid counts whole units, so each byte is scaled to as many units as the largest flow allows.
double units_a_byte(const Plan& plan) {
  double largest = 1;
  for (const Activity& activity : plan.activities) largest = std::max(largest, activity.bytes);
  return std::exp2(60 - std::ilogb(largest));
}

class Dispatcher {
 public:
  Dispatcher(const Plan& plan, Fabric& fabric)
      : plan_(plan),
        fabric_(fabric),
        unit_(plan.header.time_scale),
        byte_(units_a_byte(plan)),
        spans_(plan.activities.size()),
        devices_(plan.header.ranks),
        flags_(static_cast<size_t>(plan.header.ranks) * plan.header.flags) {
    std::vector<double> capacities = plan.capacities;
    for (double& capacity : capacities) capacity *= byte_ * unit_;
    fabric.reset(capacities);
    for (const Lane& lane : plan.lanes) {
      ready_.push_back(static_cast<int32_t>(lanes_.size()));
      lanes_.push_back({lane.rank, lane.first});
    }
  }

  std::vector<Span> run() && {
    fabric_.run([this](std::span<const int32_t> ended_flows) { step(ended_flows); });
    return std::move(spans_);
  }

 private:
  enum class Stage : uint8_t { flag, host, resources, flow, end };

  struct LaneState {
    int32_t rank = 0;
    int32_t activity = none;
    Stage stage = Stage::flag;  // The next stage to pass.
    bool starved = false;       // Whether the lane's kernel is still queued for its SMs.
    int32_t next_at_flag = none;
  };

  struct Flag {
    int32_t count = 0;
    int32_t first_waiting = none;  // The lanes that wait for it are a list, linked by `next_at_flag`.
  };

  struct Device {
    double reserved_sms = 0;
    int32_t copies_running = 0;
    bool changed = false;
    std::vector<int32_t> queued;
    std::vector<int32_t> flowing;
  };

  /// At `time`, `lane` resumes. If `lane` is none, the signal of `activity` lands instead.
  struct Timer {
    double time;
    int32_t lane;
    int32_t activity;

    bool operator<(const Timer& other) const {
      return std::tie(time, lane, activity) > std::tie(other.time, other.lane, other.activity);
    }
  };

  const Activity& activity_of(int32_t lane) const { return plan_.activities[lanes_[lane].activity]; }
  Flag& flag(int32_t rank, int32_t number) { return flags_[static_cast<size_t>(rank) * plan_.header.flags + number]; }

  void step(std::span<const int32_t> ended_flows) {
    now_ = fabric_.now();
    for (const int32_t lane : ended_flows) {
      std::erase(touch(lanes_[lane].rank).flowing, lane);
      ready_.push_back(lane);
    }
    while (fire_timers(), !ready_.empty() || !retrying_.empty()) {
      // Queued lanes go last. A kernel then keeps its SMs from step to step, whichever rank signals it at this instant.
      if (ready_.empty()) ready_.swap(retrying_);
      // Lanes run in a fixed order, so that rounding never decides between simultaneous ones.
      std::ranges::sort(ready_);
      running_.swap(ready_);
      for (const int32_t lane : running_) advance(lane);
      running_.clear();
    }
    for (const int32_t rank : changed_) share_device(devices_[rank]);
    changed_.clear();
    if (!timers_.empty()) fabric_.wake_at(timers_.top().time);
  }

  void fire_timers() {
    for (; !timers_.empty() && timers_.top().time <= now_ + 2 * Fabric::precision; timers_.pop()) {
      const Timer& timer = timers_.top();
      if (timer.lane != none) {
        ready_.push_back(timer.lane);
      } else {
        raise(plan_.activities[timer.activity], plan_.activities[timer.activity].signal_flag);
      }
    }
  }

  /// Takes a lane through as many stages as it can pass at this instant.
  void advance(int32_t lane) {
    while (lanes_[lane].activity != none && pass_stage(lane)) {
    }
  }

  bool pass_stage(int32_t lane) {
    LaneState& state = lanes_[lane];
    const Activity& activity = activity_of(lane);
    switch (state.stage) {
      case Stage::flag:
        if (activity.wait_flag != none && flag(state.rank, activity.wait_flag).count < activity.wait_count) {
          state.next_at_flag = std::exchange(flag(state.rank, activity.wait_flag).first_waiting, lane);
          return false;
        }
        spans_[state.activity].released = now_ * unit_;
        state.stage = Stage::host;
        return true;
      case Stage::host:
        state.stage = Stage::resources;
        return sleep_until(lane, activity.not_before / unit_);
      case Stage::resources:
        if (!acquire(lane)) return false;
        spans_[state.activity].start = now_ * unit_;
        state.stage = Stage::flow;
        return sleep_until(lane, now_ + activity.delay / unit_);
      case Stage::flow:
        if (activity.early_flag != none) raise(activity, activity.early_flag);
        state.stage = Stage::end;
        if (activity.bytes > 0) start_flow(lane);
        return activity.bytes == 0;
      default:
        finish(lane);
        return true;
    }
  }

  /// Sets a timer for the lane. Returns true instead if `time` has already come.
  bool sleep_until(int32_t lane, double time) {
    if (time <= now_) return true;
    timers_.push({time, lane, none});
    return false;
  }

  bool acquire(int32_t lane) {
    const Activity& activity = activity_of(lane);
    if (!activity.reserves_sms && !activity.holds_copy_engine) return true;
    Device& device = touch(lanes_[lane].rank);
    const double sms = activity.reserves_sms ? activity.sms : 0;
    const int32_t copies = activity.holds_copy_engine ? 1 : 0;
    if (device.reserved_sms + sms > plan_.header.sms + no_sms ||
        device.copies_running + copies > plan_.header.copy_engines) {
      device.queued.push_back(lane);
      return false;
    }
    device.reserved_sms += sms;
    device.copies_running += copies;
    return true;
  }

  void release(int32_t lane) {
    const Activity& activity = activity_of(lane);
    if (!activity.reserves_sms && !activity.holds_copy_engine) return;
    Device& device = touch(lanes_[lane].rank);
    if (activity.reserves_sms) device.reserved_sms -= activity.sms;
    if (activity.holds_copy_engine) --device.copies_running;
    retrying_.insert(retrying_.end(), device.queued.begin(), device.queued.end());
    device.queued.clear();
  }

  void start_flow(int32_t lane) {
    const Activity& activity = activity_of(lane);
    const auto route = std::span(plan_.routes).subspan(activity.route_begin, activity.route_size);
    fabric_.start(lane, route, activity.bytes * byte_, activity.rate * byte_ * unit_);
    touch(lanes_[lane].rank).flowing.push_back(lane);
    lanes_[lane].starved = false;
  }

  void finish(int32_t lane) {
    LaneState& state = lanes_[lane];
    const Activity& activity = activity_of(lane);
    spans_[state.activity].end = now_ * unit_;
    release(lane);
    if (activity.signal_flag != none && activity.signal_delay > 0) {
      timers_.push({now_ + activity.signal_delay / unit_, none, state.activity});
    } else if (activity.signal_flag != none) {
      raise(activity, activity.signal_flag);
    }
    state = {state.rank, activity.next};
  }

  void raise(const Activity& sender, int32_t number) {
    for_each_target(plan_, sender, [&](int32_t rank, int32_t signals) {
      Flag& raised = flag(rank, number);
      raised.count += signals;
      for (int32_t* link = &raised.first_waiting; *link != none;) {
        if (activity_of(*link).wait_count > raised.count) {
          link = &lanes_[*link].next_at_flag;
        } else {
          ready_.push_back(std::exchange(*link, lanes_[*link].next_at_flag));
        }
      }
    });
  }

  Device& touch(int32_t rank) {
    if (!std::exchange(devices_[rank].changed, true)) changed_.push_back(rank);
    return devices_[rank];
  }

  /// Gives the SMs that nothing has reserved to kernels in their order, and sets the rate of every flow of a device.
  void share_device(Device& device) {
    device.changed = false;
    bool computing = false;
    double pressure = 0;
    double moving_watts = 0;
    for (const int32_t lane : device.flowing) {
      computing |= activity_of(lane).is_kernel;
      pressure = std::max<double>(pressure, activity_of(lane).pressure);
      if (!activity_of(lane).is_kernel) moving_watts += activity_of(lane).watts;
    }
    double free_sms = plan_.header.sms - device.reserved_sms;
    for (const int32_t lane : device.flowing) {
      const Activity& activity = activity_of(lane);
      double share = 1 / (1 + (activity.is_kernel ? pressure : computing ? activity.yield : 0));
      if (activity.is_kernel) share *= PowerBudget{activity.watts_available, activity.watts}.left_beside(moving_watts);
      if (activity.is_kernel && !activity.reserves_sms) {
        const double granted = std::min(activity.sms, free_sms);
        const bool is_behind_another = free_sms < plan_.header.sms - device.reserved_sms;
        free_sms -= granted;
        // SMs that only communicate leave power to the rest, so a kernel loses less than their share. SMs that run
        // other kernels leave no power.
        const double relief = std::pow(1 - device.reserved_sms / plan_.header.sms, plan_.header.sm_scaling - 1);
        share = granted > no_sms ? share * std::min(1.0, relief * granted / activity.sms) : stalled;
        note_start(lane, granted > (is_behind_another ? activity.sms / 2 : no_sms));
      }
      fabric_.set_rate(lane, activity.rate * byte_ * unit_ * share);
    }
  }

  /// In a timeline, a kernel does not count as started while it has only the few SMs that another kernel leaves.
  void note_start(int32_t lane, bool has_sms) {
    LaneState& state = lanes_[lane];
    Span& span = spans_[state.activity];
    if (state.starved) span.start = now_ * unit_;
    const bool just_begun = now_ - (span.start + activity_of(lane).delay) / unit_ < 4 * Fabric::precision;
    state.starved = !has_sms && just_begun;
  }

  const Plan& plan_;
  Fabric& fabric_;
  double unit_;
  double byte_;
  double now_ = 0;
  std::vector<Span> spans_;
  std::vector<LaneState> lanes_;
  std::vector<Device> devices_;
  std::vector<Flag> flags_;
  std::vector<int32_t> ready_;
  std::vector<int32_t> retrying_;
  std::vector<int32_t> running_;
  std::vector<int32_t> changed_;
  std::priority_queue<Timer> timers_;
};

}  // namespace

std::vector<Span> dispatch(const Plan& plan, Fabric& fabric) { return Dispatcher(plan, fabric).run(); }

}  // namespace fusesim::engine
