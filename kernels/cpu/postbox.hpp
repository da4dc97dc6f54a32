#pragma once

#include <memory>
#include <optional>
#include <vector>

namespace fusesim::kernels {

/// Carries messages between the processes that `mpirun` started; no other executor code includes MPI. Messages from one
/// process arrive in order, and progress only within `poll`. The class is not thread-safe.
class Postbox {
 public:
  struct Letter {
    int peer = 0;
    std::vector<std::byte> bytes;
  };

  Postbox();
  Postbox(const Postbox&) = delete;
  Postbox& operator=(const Postbox&) = delete;
  ~Postbox();

  void send(Letter letter);
  /// Makes progress on pending messages, and returns those that have fully arrived.
  std::vector<Letter> poll();
  bool is_sending() const;

  /// Finalises MPI. All processes must call it; without it, the launcher ends the others when this one exits.
  static void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fusesim::kernels
