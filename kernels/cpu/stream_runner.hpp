#pragma once

#include "fusesim/kernels/cpu/ranks.hpp"
#include "fusesim/kernels/device/local_work.hpp"

namespace fusesim::kernels {

/// Interprets the tasks of one stream of one rank on the CPU.
class StreamRunner {
 public:
  StreamRunner(Ranks& ranks, int rank, Stream stream) : ranks_(ranks), rank_(rank), stream_(stream) {}

  int rank() const { return rank_; }
  /// The index of the running task, or -1 outside a task. Any thread may call this.
  int current_task() const { return current_task_; }

  /// Fills in the spans of its own tasks. A failure abandons the run.
  void run(std::vector<TaskSpan>& spans);

 private:
  void execute(const AnyKernel auto& kernel) {
    on_engine(Ranks::Engine::core, [&] { local_.run(kernel); });
  }
  void execute(const Opaque& opaque);
  void execute(const Transfer& transfer);
  void execute(const Signal& signal);
  void execute(const Wait& wait);

  void on_engine(Ranks::Engine engine, const std::function<void()>& work);
  void move(const Transfer& transfer);
  void move_with_scales(const Transfer& transfer);
  Matrix fetch(int from, const Transfer& transfer);
  void deliver(int to, const Matrix& values, const Transfer& transfer);
  Matrix temporary(const Region& like, DType dtype);

  Ranks& ranks_;
  int rank_;
  Stream stream_;
  CpuKernels kernels_;
  LocalWork local_{kernels_, [this](const Region& region) { return ranks_.view(rank_, region); }};
  std::atomic<int> current_task_ = -1;
  TaskSpan span_;
  std::vector<std::pair<Memory, size_t>> temporaries_;  ///< Reused, since page faults would otherwise be timed.
  size_t temporaries_in_use_ = 0;
};

}  // namespace fusesim::kernels
