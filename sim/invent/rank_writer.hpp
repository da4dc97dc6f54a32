#pragma once

#include "fusesim/models/own/own_schedule.hpp"
#include "fusesim/sim/invent/batches.hpp"

namespace fusesim::invent {

/// What a stream is for. Only the streams that a design uses get a number.
enum class Duty : uint8_t { gemm, copy, network, finish, share };

/// Writes one rank's steps in the manner that a design asks for. The labels become the lines of the pseudocode.
class RankWriter {
 public:
  RankWriter(OwnSchedule& schedule, const Space& space, const Design& design, const Batches& batches, int rank);

  int rank_at(int round, int step) const;
  own::Box buffer(const std::string& name) const { return schedule_.buffer(name, rank); }
  int stream(Duty duty, int index = 0);
  /// The stream of the copies to or from the neighbour `step` places away.
  int copy_stream(int step);
  /// The stream of the next `multiply`.
  int gemm_stream() { return stream(Duty::gemm, gemms_ % design.gemm_streams); }

  void add(int stream, std::string label, own::Work work, bool in_kernel = false);
  void follow(int later, int earlier);
  void wait(int stream, std::string label, std::string flag, int count);
  /// A second GEMM stream starts after what the first has been given so far.
  void fork_gemm_streams() { follow(stream(Duty::gemm, design.gemm_streams - 1), 0); }
  void multiply(const std::string& what, std::vector<own::Product> products);
  /// A copy inside the node, by the design's mover.
  void copy(int stream, const std::string& label, own::Copy copy);
  /// A kernel's write to a twin. The NIC moves it, so it holds no SM.
  void send(std::string label, own::Copy copy);
  /// A collective inside the node, by the design's mover.
  template <typename Call>
  void collective(int stream, Call call) {
    if (design.two_levels) call.group = node;
    if (design.algorithm != Algorithm::library) call.algorithm = name_of(design.algorithm);
    call.sms = sms_a_stream();
    const std::string label = fmt::format("{}{}{} {}", call.algorithm.empty() ? "" : call.algorithm + " ", Call::name,
                                          design.two_levels ? " in the node" : "", mover_text());
    add(stream, label, std::move(call), design.carrier != Carrier::library);
  }

  // A schedule pays what the shipped ones of its kind pay so that they can be called again. Unless the library moves
  // all data through its own buffers, it resets its flags, and the ranks meet before it and after it.
  void enter();
  void leave(int last_stream);

  const Space& space;
  const Design& design;
  const Batches& batches;
  const int rank;
  const Group node;
  const Group twins;

 private:
  int sms_a_stream() const;
  std::string mover_text() const;
  bool reaches_peers_memory() const;

  OwnSchedule& schedule_;
  std::vector<std::pair<Duty, int>> streams_{{Duty::gemm, 0}};
  std::map<int, std::string> last_work_;  ///< The label of what each stream was given last.
  int gemms_ = 0;
};

}  // namespace fusesim::invent
