#include "fusesim/kernels/device/queue_order.hpp"

#include <map>

namespace fusesim::kernels {
namespace {

class Walk {
 public:
  explicit Walk(const Programs& programs) : programs_(programs), ranks_(static_cast<int>(programs.size())) {
    for (int rank = 0; rank < ranks_; ++rank) {
      for (int stream = 0; stream < programs[rank].streams; ++stream) cursors_.push_back({rank, Stream{stream}});
    }
  }

  std::vector<QueuedTask> run() && {
    // The streams take turns, one task each, so that the order follows the schedule's own pace.
    for (bool moved = true; moved;) {
      moved = false;
      for (StreamCursor& cursor : cursors_) moved |= advance(cursor);
    }
    for (const StreamCursor& cursor : cursors_) {
      const auto& tasks = programs_[cursor.rank].tasks;
      if (cursor.next == std::ssize(tasks)) continue;
      throw CheckFailed(fmt::format("rank {} would wait for ever in task {} ({})", cursor.rank, cursor.next,
                                    tasks[cursor.next].label));
    }
    return std::move(steps_);
  }

 private:
  struct StreamCursor {
    int rank = 0;
    Stream stream{};
    int next = 0;
    std::map<Flag, int> awaited;  // How many signals of each flag the stream has already waited for.
  };

  bool advance(StreamCursor& cursor) {
    const auto& tasks = programs_[cursor.rank].tasks;
    while (cursor.next < std::ssize(tasks) && tasks[cursor.next].stream != cursor.stream) ++cursor.next;
    if (cursor.next == std::ssize(tasks)) return false;
    const Task& task = tasks[cursor.next];
    QueuedTask step{cursor.rank, cursor.next};

    if (const auto* wait = std::get_if<Wait>(&task.work)) {
      const std::vector<size_t>& signals = signals_[{cursor.rank, wait->flag}];
      if (std::ssize(signals) < wait->count) return false;
      for (int& known = cursor.awaited[wait->flag]; known < wait->count; ++known) step.after.push_back(signals[known]);
    }
    if (const auto* transfer = std::get_if<Transfer>(&task.work); transfer != nullptr && transfer->accumulate) {
      chain_additions(*transfer, step);
    }
    if (const auto signal = signal_of(task)) {
      for (const int to : ranks_in(signal->to, signal->group, ranks_))
        signals_[{to, signal->flag}].push_back(steps_.size());
    }
    for (const size_t earlier : step.after) steps_[earlier].is_awaited = true;
    steps_.push_back(std::move(step));
    ++cursor.next;
    return true;
  }

  void chain_additions(const Transfer& transfer, QueuedTask& step) {
    for (const int to : ranks_in(transfer.to, transfer.group, ranks_)) {
      const auto [last, is_first] = last_addition_.try_emplace({to, transfer.target.buffer}, steps_.size());
      if (!is_first) step.after.push_back(last->second);
      last->second = steps_.size();
    }
  }

  const Programs& programs_;
  int ranks_;
  std::vector<StreamCursor> cursors_;
  std::vector<QueuedTask> steps_;
  std::map<std::pair<int, Flag>, std::vector<size_t>> signals_;
  std::map<std::pair<int, int>, size_t> last_addition_;
};

}  // namespace

std::vector<QueuedTask> queue_order(const Programs& programs) { return Walk(programs).run(); }

}  // namespace fusesim::kernels
