#include "fusesim/kernels/cpu/cpu_executor.hpp"

#include <utility>

#include "fusesim/base/text.hpp"
#include "fusesim/kernels/cpu/stream_runner.hpp"

namespace fusesim::kernels {
namespace {

using Clock = std::chrono::steady_clock;

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(Programs programs, Cluster* cluster, Seconds timeout)
      : ranks_(std::move(programs), cluster), timeout_(timeout) {
    for (auto rank = static_cast<int>(own_ranks().begin); rank < own_ranks().end; ++rank) {
      for (int stream = 0; stream < ranks_.program(rank).streams; ++stream)
        runners_.emplace_back(ranks_, rank, Stream{stream});
    }
  }

  Range own_ranks() const override { return ranks_.own(); }

  void write(int rank, int buffer, const Matrix& values) override {
    std::memcpy(ranks_.buffer(rank, buffer).data, values.data, values.bytes());
  }

  Tensor read(int rank, int buffer) override { return CpuKernels().download(ranks_.buffer(rank, buffer)); }

  Execution run(bool /*with_spans*/) override {
    ranks_.reset();
    std::vector<std::vector<TaskSpan>> spans(ranks_.count());
    for (int rank = 0; rank < ranks_.count(); ++rank) spans[rank].resize(ranks_.program(rank).tasks.size());
    {
      std::vector<std::jthread> threads;
      try {
        for (StreamRunner& runner : runners_) threads.emplace_back([&] { runner.run(spans[runner.rank()]); });
        meet();
        ranks_.start();
        watch();
      } catch (...) {
        ranks_.abandon(std::current_exception());
      }
    }
    ranks_.rethrow_failure();
    return gather(std::move(spans));
  }

 private:
  /// Runs two barriers. All processes enter the second at about the same time, so they leave it closer together.
  void meet() {
    for (int round = 0; ranks_.cluster() != nullptr && round < 2; ++round) ranks_.cluster()->exchange("");
  }

  void watch() {
    uint64_t last_pulse = ranks_.pulse();
    Clock::time_point last_change = Clock::now();
    while (!ranks_.wait_for_end(std::min<Seconds>(timeout_ / 4, std::chrono::milliseconds(200)))) {
      if (const uint64_t pulse = ranks_.pulse(); std::exchange(last_pulse, pulse) != pulse) last_change = Clock::now();
      if (Clock::now() - last_change > timeout_) throw CheckFailed(describe_standstill());
    }
  }

  /// The ranks whose programs raise a flag of `rank`.
  std::vector<std::string> senders_to(int rank, Flag flag) const {
    std::vector<std::string> senders;
    for (int sender = 0; sender < ranks_.count(); ++sender) {
      const bool sends = std::ranges::any_of(ranks_.program(sender).tasks, [&](const Task& task) {
        const auto signal = signal_of(task);
        return signal && signal->flag == flag && ranks_in(signal->to, signal->group, ranks_.count()).contains(rank);
      });
      if (sends) senders.push_back(std::to_string(sender));
    }
    return senders;
  }

  std::string describe_standstill() const {
    constexpr size_t most_named = 4;
    std::vector<std::string> lines;
    for (const StreamRunner& runner : runners_) {
      const int index = runner.current_task();
      if (index < 0) continue;
      const Task& task = ranks_.program(runner.rank()).tasks[index];
      const auto* wait = std::get_if<Wait>(&task.work);
      if (wait == nullptr) {
        lines.insert(lines.begin(), fmt::format("rank {} is stuck in task {} ({})", runner.rank(), index, task.label));
        continue;
      }
      const auto senders = senders_to(runner.rank(), wait->flag);
      lines.push_back(fmt::format("rank {} waits in task {} ({}) for {}", runner.rank(), index, task.label,
                                  senders.empty() ? "a signal that no rank sends" : "rank " + join(senders)));
    }
    lines.resize(std::min(lines.size(), most_named));
    return fmt::format("nothing has moved for {:g} s (--timeout): {}", timeout_.count(), join(lines, "; "));
  }

  /// Collects the spans of all ranks. The exchange also keeps the buffers alive until no peer uses them.
  Execution gather(std::vector<std::vector<TaskSpan>> spans) {
    if (Cluster* cluster = ranks_.cluster()) {
      const auto own = std::as_bytes(std::span(spans[cluster->rank()]));
      const auto all = cluster->exchange({reinterpret_cast<const char*>(own.data()), own.size()});
      for (int rank = 0; rank < ranks_.count(); ++rank) {
        std::ranges::copy(std::as_bytes(std::span(all[rank])), std::as_writable_bytes(std::span(spans[rank])).begin());
      }
    }
    Execution execution;
    for (const auto& rank_spans : spans) {
      for (const TaskSpan& span : rank_spans)
        execution.time = std::max<Seconds>(execution.time, std::chrono::nanoseconds(span.end_ns));
    }
    execution.spans = std::move(spans);
    return execution;
  }

  Ranks ranks_;
  Seconds timeout_;
  std::deque<StreamRunner> runners_;
};

}  // namespace

std::unique_ptr<Executor> make_cpu_executor(Programs programs, Cluster* cluster, Seconds timeout) {
  return std::make_unique<CpuExecutor>(std::move(programs), cluster, timeout);
}

}  // namespace fusesim::kernels
