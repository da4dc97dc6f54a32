#include "fusesim/kernels/cpu/postbox.hpp"

#include <array>
#include <deque>
#include <list>

#include "fusesim/base/error.hpp"
#include "fusesim/base/launcher.hpp"
#include "fusesim/base/units.hpp"

#ifdef FUSESIM_WITH_MPI
#include <mpi.h>
#endif

namespace fusesim::kernels {

#ifdef FUSESIM_WITH_MPI

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): requests outlive the functions that make them.
struct Postbox::State {
  struct Pending {
    Letter letter;
    MPI_Request request = MPI_REQUEST_NULL;

    bool is_done() {
      int done = 0;
      MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      return done != 0;
    }
  };

  std::list<Pending> leaving;
  std::vector<std::deque<Pending>> arriving;
};

Postbox::Postbox() : state_(std::make_unique<State>()) {
  int granted = 0;
  int size = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (granted < MPI_THREAD_SERIALIZED)
    fail("this MPI cannot be called from a second thread; use one with thread support");
  if (size != launched_as().value_or(std::pair{0, 1}).second) {
    fail("the launcher is not of the MPI that fusesim was built with; use that one's mpirun");
  }
  state_->arriving.resize(size);
}

void Postbox::send(Letter letter) {
  auto& [sent, request] = state_->leaving.emplace_back(State::Pending{std::move(letter)});
  MPI_Isend(sent.bytes.data(), static_cast<int>(sent.bytes.size()), MPI_BYTE, sent.peer, 0, MPI_COMM_WORLD, &request);
}

std::vector<Postbox::Letter> Postbox::poll() {
  // A probe that finds nothing still makes MPI progress, so only a second miss means that there are no messages.
  for (int misses = 0; misses < 2;) {
    int found = 0;
    int size = 0;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status;
    MPI_Improbe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, &message, &status);
    misses = found != 0 ? 0 : misses + 1;
    if (found == 0) continue;
    MPI_Get_count(&status, MPI_BYTE, &size);
    auto& [letter, request] = state_->arriving[status.MPI_SOURCE].emplace_back(
        State::Pending{{status.MPI_SOURCE, std::vector<std::byte>(size)}});
    MPI_Imrecv(letter.bytes.data(), size, MPI_BYTE, &message, &request);
  }
  state_->leaving.remove_if([](State::Pending& pending) { return pending.is_done(); });
  std::vector<Letter> whole;
  for (auto& from_peer : state_->arriving) {
    for (; !from_peer.empty() && from_peer.front().is_done(); from_peer.pop_front()) {
      whole.push_back(std::move(from_peer.front().letter));
    }
  }
  return whole;
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

bool Postbox::is_sending() const { return !state_->leaving.empty(); }

void Postbox::close() { MPI_Finalize(); }

#else

struct Postbox::State {};

Postbox::Postbox() {
  fail("this fusesim was built without MPI; install MPI and build from source, or run without mpirun");
}

// No Postbox can be made, so none of these is ever called.
void Postbox::send(Letter /*letter*/) { std::abort(); }
std::vector<Postbox::Letter> Postbox::poll() { std::abort(); }
bool Postbox::is_sending() const { std::abort(); }
void Postbox::close() { std::abort(); }

#endif

Postbox::~Postbox() = default;

}  // namespace fusesim::kernels
