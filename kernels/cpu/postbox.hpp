#pragma once

#include <memory>
#include <optional>
#include <vector>

namespace fusesim::kernels {

/// Messages between the processes that `mpirun` started: the only code of the executors that includes MPI. Messages
/// from one process arrive in order. Nothing moves but within `poll`. Not for several threads at once.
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
  /// Moves messages on, and returns those that have arrived whole.
  std::vector<Letter> poll();
  bool is_sending() const;

  /// Leaves in good order. All processes must call it; without it, the launcher ends the others when this one exits.
  static void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fusesim::kernels
