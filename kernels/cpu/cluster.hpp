#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "fusesim/kernels/cpu/cpu_kernels.hpp"
#include "fusesim/kernels/cpu/postbox.hpp"
#include "fusesim/models/schedule/schedule.hpp"

namespace fusesim::kernels {

/// This process's link to the others that `mpirun` started, one per rank. It lets them write, read and signal each
/// other's memory. A progress thread moves the messages and sleeps between polls, so transfers go on beside a GEMM
/// without taking its core. A peer that falls silent ends the process with a message that names it.
class Cluster {
 public:
  /// The callbacks that serve peers' reads, writes and signals on this rank. They run on the progress thread.
  struct Host {
    std::function<Matrix(const Region&)> view;
    std::function<void(const Region&, const Matrix& values, bool accumulate)> store;
    std::function<void(Flag)> raise;
  };

  /// Joins the MPI job. Returns null unless a launcher started several processes.
  static std::unique_ptr<Cluster> join(Seconds timeout);

  Cluster(int rank, int size, Seconds timeout);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster();

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Sets the callbacks that serve the peers; `host` is null between runs.
  void serve(const Host* host);

  /// Returns when all the data has arrived or, for a pipelined transfer, has been handed over. No later message that
  /// announces the data can overtake it.
  void put(int to, const Matrix& values, const Transfer& transfer);
  void get(int from, const Region& source, const Matrix& into, DType wire);
  void signal(int to, Flag flag);

  /// All-gathers each process's bytes, and so is also a barrier.
  std::vector<std::string> exchange(const std::string& own);

  /// A number that grows while data moves or any process calls `note_progress`.
  uint64_t pulse() const { return own_pulse_ + peers_pulse_; }
  void note_progress() { ++own_pulse_; }

 private:
  struct Header;
  using Clock = std::chrono::steady_clock;

  struct Peer {
    Clock::time_point last_heard;
    uint64_t pulse = 0;
    bool has_left = false;
    std::deque<std::string> exchanged;
  };

  void post(int to, const Header& header, const Matrix& payload = {});
  template <typename Send>
  void in_segments(const Matrix& matrix, DType wire, bool leaves_unanswered, const Send& send);
  void await_unanswered(size_t leaving);
  void move_messages();
  void handle(Postbox::Letter& letter);
  void serve_request(int peer, Header header, const Matrix& values);
  void keep_in_touch(Clock::time_point now);

  int rank_;
  int size_;
  Seconds timeout_;
  std::unique_ptr<Postbox> postbox_;
  CpuKernels kernels_;  ///< Only its conversions are used, which any thread may call.
  std::mutex host_mutex_;
  const Host* host_ = nullptr;
  std::atomic<uint64_t> own_pulse_ = 0;
  std::atomic<uint64_t> peers_pulse_ = 0;
  Clock::time_point last_heartbeat_;

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable answered_;
  std::vector<Postbox::Letter> outbox_;
  std::map<uint64_t, Matrix> open_tickets_;  ///< The unanswered tickets, and where each answer's data goes.
  std::deque<uint64_t> unanswered_;          ///< Tickets of pipelined puts that have returned.
  uint64_t next_ticket_ = 0;
  std::vector<Peer> peers_;
  enum class Phase : uint8_t { working, leaving, abandoning } phase_ = Phase::working;
  std::thread thread_;
};

}  // namespace fusesim::kernels
