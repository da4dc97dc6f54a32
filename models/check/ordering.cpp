#include "fusesim/models/check/ordering.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "fusesim/base/error.hpp"

namespace fusesim::checking {

Ordering::Ordering(Context& context) : context_(context), clock_at_signal_(context.ranks()) {
  constexpr size_t most_clock_entries = size_t{1} << 27U;
  size_t signals = 0;
  for (int rank = 0; rank < context.ranks(); ++rank) {
    const Program& program = context.program(rank);
    first_lane_.push_back(static_cast<int>(lanes_.size()));
    // Clocks grow with the square of the lanes, so a stream without tasks gets none.
    std::vector<int>& lane_of_stream = lane_of_stream_.emplace_back(program.streams, -1);
    for (int index = 0; index < std::ssize(program.tasks); ++index) {
      const TaskId id{rank, index};
      if (int& lane = lane_of_stream[static_cast<int>(program.tasks[index].stream)]; lane < 0) {
        lane = static_cast<int>(lanes_.size());
        lanes_.push_back({.rank = rank});
      }
      lanes_[lane_of(id)].tasks.push_back(index);
      const auto signal = signal_of(program.tasks[index]);
      if (!signal) continue;
      ++signals;
      for (const int target : context.ranks_in(signal->to, signal->group)) {
        Counter& counter = counters_[{target, signal->flag}];
        counter.senders[lane_of(id)].push_back(id);
        ++counter.total;
      }
    }
  }
  first_lane_.push_back(static_cast<int>(lanes_.size()));
  if ((signals + lanes_.size()) * lanes_.size() > most_clock_entries)
    fail("{} signals among {} streams are too many to check; use fewer ranks or chunks", signals, lanes_.size());
  for (StreamClock& lane : lanes_) lane.clock.assign(lanes_.size(), -1);
}

void Ordering::learn_from_signals(StreamClock& lane, const Counter& counter, int count) const {
  // Of one stream's signals, only those that all the other streams together cannot make up for are sure to have come.
  for (const auto& [sender, signals] : counter.senders) {
    const int64_t certain = count - (counter.total - std::ssize(signals));
    if (certain <= 0) continue;
    const TaskId last = signals[certain - 1];
    if (lane.clock[sender] >= last.index) continue;
    const Clock& known = clock_at_signal_[last.rank].at(last.index);
    std::ranges::transform(lane.clock, known, lane.clock.begin(), [](int a, int b) { return std::max(a, b); });
  }
}

bool Ordering::advance(StreamClock& lane, const std::function<void(TaskId)>& visit) {
  const size_t before = lane.next;
  for (; lane.next < lane.tasks.size(); ++lane.next) {
    const TaskId id{lane.rank, lane.tasks[lane.next]};
    const Task& task = context_.task(id);
    if (const auto* wait = std::get_if<Wait>(&task.work)) {
      const Counter& counter = counters_[{lane.rank, wait->flag}];
      if (counter.raised < wait->count) break;
      learn_from_signals(lane, counter, wait->count);
    }
    lane.clock[lane_of(id)] = id.index;
    visit(id);
    if (const auto signal = signal_of(task)) {
      clock_at_signal_[id.rank][id.index] = lane.clock;
      for (const int target : context_.ranks_in(signal->to, signal->group)) ++counters_[{target, signal->flag}].raised;
    }
  }
  return lane.next > before;
}

bool Ordering::walk(const std::function<void(TaskId)>& visit) {
  for (bool moved = true; moved;) {
    moved = false;
    for (StreamClock& lane : lanes_) moved |= advance(lane, visit);
  }
  bool ended = true;
  for (const StreamClock& lane : lanes_) {
    if (lane.next == lane.tasks.size()) continue;
    report_deadlock(lane);
    ended = false;
  }
  return ended;
}

void Ordering::report_deadlock(const StreamClock& lane) {
  const TaskId stuck{lane.rank, lane.tasks[lane.next]};
  const auto& wait = std::get<Wait>(context_.task(stuck).work);
  const Counter& counter = counters_[{lane.rank, wait.flag}];
  std::string cause = fmt::format("only {} are ever sent", counter.total);
  for (const auto& [sender, signals] : counter.senders) {
    const StreamClock& other = lanes_[sender];
    if (counter.total < wait.count || other.next == other.tasks.size()) continue;
    const TaskId blocker{other.rank, other.tasks[other.next]};
    const auto held_up = std::ranges::find_if(signals, [&](TaskId id) { return id.index > blocker.index; });
    if (held_up == signals.end()) continue;
    cause = fmt::format("{} is held up behind {}", context_.describe(*held_up), context_.describe(blocker));
    break;
  }
  context_.report(Finding::Kind::deadlock, fmt::format("{} waits for {} signals and has {}: {}",
                                                       context_.describe(stuck), wait.count, counter.raised, cause));
}

bool Ordering::precedes(TaskId earlier, TaskId later) const {
  return lanes_[lane_of(later)].clock[lane_of(earlier)] >= earlier.index;
}

bool Ordering::has_begun(int rank, TaskId later) const {
  const auto clock = lanes_[lane_of(later)].clock.begin();
  return std::any_of(clock + first_lane_[rank], clock + first_lane_[rank + 1],
                     [](int last_ended) { return last_ended >= 0; });
}

bool Ordering::precedes_end(TaskId earlier, int rank) const {
  return std::any_of(lanes_.begin() + first_lane_[rank], lanes_.begin() + first_lane_[rank + 1],
                     [&](const StreamClock& lane) { return lane.clock[lane_of(earlier)] >= earlier.index; });
}

}  // namespace fusesim::checking
