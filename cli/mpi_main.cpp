// fusesim-mpi: `sweep` under mpirun. It is a program of its own, so that no other command waits for MPI to load.

#include <mpi.h>

#include <thread>

#include "fusesim/cli/command_line.hpp"
#include "fusesim/commands/sweep_command.hpp"

namespace {

/// Polls with short sleeps, since MPI's own waits spin and would take a core from the engine.
template <typename Test>
bool within_a_moment(const Test& has_happened) {
  constexpr int looks = 50;
  for (int look = 0; look < looks; ++look) {
    if (has_happened()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return false;
}

void await(MPI_Request& request) {
  const auto is_done = [&] {
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    return done != 0;
  };
  while (!within_a_moment(is_done)) {
  }
}

void send(int to, const std::string& text) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Isend(text.data(), static_cast<int>(text.size()), MPI_CHAR, to, 0, MPI_COMM_WORLD, &request);
  await(request);
}

std::optional<std::string> poll(int from) {
  MPI_Status status;
  const auto has_come = [&] {
    int found = 0;
    // The first probe may only fetch the message, without reporting it.
    for (int look = 0; look < 2 && found == 0; ++look) MPI_Iprobe(from, 0, MPI_COMM_WORLD, &found, &status);
    return found != 0;
  };
  if (!within_a_moment(has_come)) return std::nullopt;
  int size = 0;
  MPI_Get_count(&status, MPI_CHAR, &size);
  std::string text(size, '\0');
  MPI_Recv(text.data(), size, MPI_CHAR, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return text;
}

}  // namespace

int main(int count, char** words) {
  using namespace fusesim;
  int provided = 0;
  MPI_Init_thread(&count, &words, MPI_THREAD_FUNNELED, &provided);
  SweepPeers peers{.send = send, .poll = poll};
  MPI_Comm_rank(MPI_COMM_WORLD, &peers.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &peers.size);
  const int status = cli::run_command_line({commands::sweep_command(peers)}, count, words);
  if (status != 0) MPI_Abort(MPI_COMM_WORLD, status);
  MPI_Request all_done = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &all_done);
  await(all_done);
  MPI_Finalize();
  return 0;
}
