#include "fusesim/sim/invent/rank_writer.hpp"

#include <fmt/core.h>

namespace fusesim::invent {

RankWriter::RankWriter(OwnSchedule& schedule, const Space& space, const Design& design, const Batches& batches,
                       int rank)
    : space(space),
      design(design),
      batches(batches),
      rank(rank),
      node{rank - rank % space.width(design), space.width(design)},
      twins{rank % node.size, schedule.ranks() / node.size, node.size},
      schedule_(schedule) {}

int RankWriter::rank_at(int round, int step) const {
  return (twins.index_of(rank) + round + twins.size) % twins.size * node.size +
         (node.index_of(rank) + step + node.size) % node.size;
}

int RankWriter::stream(Duty duty, int index) {
  const auto number = static_cast<int>(std::ranges::find(streams_, std::pair(duty, index)) - streams_.begin());
  if (number == std::ssize(streams_)) streams_.emplace_back(duty, index);
  return number;
}

int RankWriter::copy_stream(int step) {
  // A single collective has nothing to run beside.
  if (design.carrier == Carrier::library && batches.all.size() == 1) return 0;
  return stream(Duty::copy, (step + design.copy_streams - 1) % design.copy_streams);
}

void RankWriter::add(int stream, std::string label, own::Work work, bool in_kernel) {
  if (!std::holds_alternative<own::Follow>(work) && !std::holds_alternative<own::Wait>(work))
    last_work_[stream] = label;
  schedule_.add(rank, {std::move(work), stream, std::move(label), in_kernel});
}

void RankWriter::follow(int later, int earlier) {
  if (later == earlier) return;
  const std::string& last = last_work_[earlier];
  add(later,
      last.empty() ? fmt::format("start with stream {}", earlier)
                   : fmt::format("wait for stream {}: {:.40}", earlier,
                                 last.substr(0, std::min(last.find(" by "), last.find(" on ")))),
      own::Follow{earlier});
}

void RankWriter::wait(int stream, std::string label, std::string flag, int count) {
  if (count > 0) add(stream, std::move(label), own::Wait{std::move(flag), count});
}

void RankWriter::multiply(const std::string& what, std::vector<own::Product> products) {
  const int stream = gemm_stream();
  if (design.persistent) {
    add(stream, "tiles of " + what, own::Tiles{std::move(products), design.tile, design.sms}, gemms_ > 0);
  } else {
    add(stream, "GEMM of " + what, own::Gemm{std::move(products)});
  }
  ++gemms_;
}

int RankWriter::sms_a_stream() const {
  if (design.sms == 0 || design.carrier == Carrier::copy_engine) return 0;
  // An all-reduce in two halves shares earlier sums out while it reduces later ones.
  const bool has_halves = space.collective() == Collective::all_reduce && batches.steps > 1;
  return std::max(design.sms / design.copy_streams / (has_halves ? 2 : 1), 1);
}

std::string RankWriter::mover_text() const {
  if (design.carrier == Carrier::copy_engine) return "by copy engine";
  if (design.carrier == Carrier::warps) return "by the GEMM's warps";
  return design.sms == 0 ? "by the library" : fmt::format("on {} SMs", sms_a_stream());
}

void RankWriter::copy(int stream, const std::string& label, own::Copy copy) {
  copy.sms = sms_a_stream();
  if (copy.to == everyone) copy.group = node;
  add(stream, label + " " + mover_text(), std::move(copy), design.persistent && design.carrier != Carrier::copy_engine);
}

void RankWriter::send(std::string label, own::Copy copy) {
  add(stream(Duty::network), std::move(label), std::move(copy), /*in_kernel=*/true);
}

bool RankWriter::reaches_peers_memory() const {
  return design.carrier != Carrier::library || design.algorithm == Algorithm::one_shot ||
         design.algorithm == Algorithm::two_shot || design.algorithm == Algorithm::multimem;
}

void RankWriter::enter() {
  if (design.carrier != Carrier::library || design.persistent) add(0, "reset flags", own::ResetFlags{});
  if (reaches_peers_memory()) add(0, "barrier", own::Barrier{});
}

void RankWriter::leave(int last_stream) {
  if (!reaches_peers_memory()) return;
  for (int other = 0; other < std::ssize(streams_); ++other) {
    // The peers wait for what the other streams send, before they come to the barrier.
    const Duty duty = streams_[other].first;
    if (duty == Duty::gemm || duty == Duty::finish) follow(last_stream, other);
  }
  add(last_stream, "barrier", own::Barrier{});
}

}  // namespace fusesim::invent
