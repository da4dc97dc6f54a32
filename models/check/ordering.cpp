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
    first_stream_.push_back(static_cast<int>(streams_.size()));
    // Clocks grow with the square of the streams, so a stream without tasks gets none.
    std::vector<int>& place_of_stream = place_of_stream_.emplace_back(program.streams, -1);
    for (int index = 0; index < std::ssize(program.tasks); ++index) {
      const TaskId id{rank, index};
      if (int& place = place_of_stream[static_cast<int>(program.tasks[index].stream)]; place < 0) {
        place = static_cast<int>(streams_.size());
        streams_.push_back({.rank = rank});
      }
      streams_[place_of(id)].tasks.push_back(index);
      const auto signal = signal_of(program.tasks[index]);
      if (!signal) continue;
      ++signals;
      for (const int target : context.ranks_in(signal->to, signal->group)) {
        Counter& counter = counters_[{target, signal->flag}];
        counter.senders[place_of(id)].push_back(id);
        ++counter.total;
      }
    }
  }
  first_stream_.push_back(static_cast<int>(streams_.size()));
  if ((signals + streams_.size()) * streams_.size() > most_clock_entries)
    fail("{} signals among {} streams are too many to check; use fewer ranks or chunks", signals, streams_.size());
  for (StreamWalk& stream : streams_) stream.clock.assign(streams_.size(), -1);
}

void Ordering::learn_from_signals(StreamWalk& stream, const Counter& counter, int count) const {
  // A stream's signal is sure to have arrived only if all other streams together cannot make up for it.
  for (const auto& [sender, signals] : counter.senders) {
    const int64_t certain = count - (counter.total - std::ssize(signals));
    if (certain <= 0) continue;
    const TaskId last = signals[certain - 1];
    if (stream.clock[sender] >= last.index) continue;
    const Clock& known = clock_at_signal_[last.rank].at(last.index);
    std::ranges::transform(stream.clock, known, stream.clock.begin(), [](int a, int b) { return std::max(a, b); });
  }
}

bool Ordering::advance(StreamWalk& stream, const std::function<void(TaskId)>& visit) {
  const size_t before = stream.next;
  for (; stream.next < stream.tasks.size(); ++stream.next) {
    const TaskId id{stream.rank, stream.tasks[stream.next]};
    const Task& task = context_.task(id);
    if (const auto* wait = std::get_if<Wait>(&task.work)) {
      const Counter& counter = counters_[{stream.rank, wait->flag}];
      if (counter.raised < wait->count) break;
      learn_from_signals(stream, counter, wait->count);
    }
    stream.clock[place_of(id)] = id.index;
    visit(id);
    if (const auto signal = signal_of(task)) {
      clock_at_signal_[id.rank][id.index] = stream.clock;
      for (const int target : context_.ranks_in(signal->to, signal->group)) ++counters_[{target, signal->flag}].raised;
    }
  }
  return stream.next > before;
}

bool Ordering::walk(const std::function<void(TaskId)>& visit) {
  for (bool moved = true; moved;) {
    moved = false;
    for (StreamWalk& stream : streams_) moved |= advance(stream, visit);
  }
  bool ended = true;
  for (const StreamWalk& stream : streams_) {
    if (stream.next == stream.tasks.size()) continue;
    report_deadlock(stream);
    ended = false;
  }
  return ended;
}

void Ordering::report_deadlock(const StreamWalk& stream) {
  const TaskId stuck{stream.rank, stream.tasks[stream.next]};
  const auto& wait = std::get<Wait>(context_.task(stuck).work);
  const Counter& counter = counters_[{stream.rank, wait.flag}];
  std::string cause = fmt::format("only {} are ever sent", counter.total);
  for (const auto& [sender, signals] : counter.senders) {
    const StreamWalk& other = streams_[sender];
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
  return streams_[place_of(later)].clock[place_of(earlier)] >= earlier.index;
}

bool Ordering::has_begun(int rank, TaskId later) const {
  const auto clock = streams_[place_of(later)].clock.begin();
  return std::any_of(clock + first_stream_[rank], clock + first_stream_[rank + 1],
                     [](int last_ended) { return last_ended >= 0; });
}

bool Ordering::precedes_end(TaskId earlier, int rank) const {
  return std::any_of(streams_.begin() + first_stream_[rank], streams_.begin() + first_stream_[rank + 1],
                     [&](const StreamWalk& stream) { return stream.clock[place_of(earlier)] >= earlier.index; });
}

}  // namespace fusesim::checking
