#pragma once

#include "fusesim/kernels/cpu/cluster.hpp"
#include "fusesim/kernels/device/executor.hpp"

namespace fusesim::kernels {

/// The state that the threads of a CPU run share: the buffers, flags and engines of this process's ranks.
class Ranks {
 public:
  /// A rank has one engine of each kind, which serves its streams first come, first served.
  enum class Engine : uint8_t { core, copier };

  /// Thrown in a thread that was waiting when the run was abandoned.
  struct Abandoned {};

  Ranks(Programs programs, Cluster* cluster);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  int count() const { return static_cast<int>(programs_.size()); }
  Range own() const { return cluster_ != nullptr ? Range{cluster_->rank(), cluster_->rank() + 1} : Range{0, count()}; }
  bool is_here(int rank) const { return cluster_ == nullptr || rank == cluster_->rank(); }
  Cluster* cluster() const { return cluster_; }
  const Program& program(int rank) const { return programs_[rank]; }

  const Matrix& buffer(int rank, int number) const { return states_[rank].buffers[number].view; }
  Matrix view(int rank, const Region& region) const {
    return buffer(rank, region.buffer).box(region.rows, region.columns);
  }
  void store(int rank, const Region& target, const Matrix& values, bool accumulate);

  // The thread that leads the run calls these.
  void reset();
  void start();
  /// Waits up to `at_most`, and returns whether all streams have ended or the run was abandoned.
  bool wait_for_end(Seconds at_most);
  /// A counter that grows while the run makes progress. A running kernel counts as progress, since it will end.
  uint64_t pulse();
  void abandon(std::exception_ptr failure);
  void rethrow_failure();

  // The streams' threads call these.
  void wait_for_start(int rank);
  int64_t now_ns() const;
  void raise(int rank, Flag flag);
  void wait(int rank, const Wait& wait);
  void sleep(int rank, Seconds duration);
  void with_engine(int rank, Engine engine, const std::function<void()>& work);
  void note_task_done() { ++tasks_done_; }
  void note_stream_done();

 private:
  struct Queue {
    uint64_t next_ticket = 0;
    uint64_t serving = 0;
  };

  struct State {
    std::vector<Tensor> buffers;
    std::mutex additions;
    std::condition_variable changed;
    std::vector<int> flags;
    std::array<Queue, 2> engines;
  };

  template <typename Condition>
  void block(int rank, std::unique_lock<std::mutex>& lock, const Condition& condition);

  Programs programs_;
  Cluster* cluster_;
  Cluster::Host host_;
  CpuKernels kernels_;  ///< Only its sums are used, which any thread may call.
  std::vector<State> states_;
  std::atomic<uint64_t> tasks_done_ = 0;

  std::mutex mutex_;  ///< Guards the members below, and the ranks' flags and engines.
  std::condition_variable ended_;
  std::optional<std::chrono::steady_clock::time_point> started_;
  int streams_running_ = 0;
  std::exception_ptr failure_;
};

}  // namespace fusesim::kernels
