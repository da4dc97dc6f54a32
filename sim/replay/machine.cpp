#include "fusesim/sim/replay/machine.hpp"

#include <algorithm>

namespace fusesim::replay {

Wire Machine::wire_of(const Reach& reach) const {
  const Wire wire = reach.wire_on(domain, all_ranks);
  return wire == Wire::unknown ? usual_wire : wire;
}

std::optional<Shape> Machine::placed(const Workload& workload, int shape, int reach) const {
  if (shape == none) return std::nullopt;
  const Shape& unplaced = workload.shapes[shape];
  if (reach == none) return unplaced;
  const Reach& where = workload.reaches[reach];
  if (where.groups.size() == 1 && std::to_string(where.groups.front().size()) == unplaced.second.at("ranks"))
    return placed_on(unplaced, where.groups.front(), domain);
  const bool fits = std::stoi(unplaced.second.at("ranks")) <= domain;
  return fits && wire_of(where) == Wire::link ? std::optional(unplaced) : std::nullopt;
}

Shape Machine::stand_in(const Workload& workload, const Piece& piece) const {
  if (piece.reach == none) return {"gemm", {{"m", "8192"}, {"n", "8192"}, {"k", "8192"}}};
  const Reach& reach = workload.reaches[piece.reach];
  Shape shape{reach.has_one_peer ? "send-recv" : "all-reduce", {{"bytes", "256MiB"}}};
  if (wire_of(reach) == Wire::network) {
    shape.second.insert({{"ranks", "2"}, {"ranks-per-node", "1"}});
  } else {
    shape.second["ranks"] = std::to_string(reach.has_one_peer ? 2 : std::max(std::min(all_ranks, domain), 2));
  }
  return shape;
}

Contenders Machine::contenders(const Workload& workload, Costs& costs) const {
  using Kind = Demand::Kind;
  std::map<std::pair<int, int>, Demand> transfers;
  const auto transfer_of = [&](const Piece& piece) {
    const std::optional<Shape> shape = placed(workload, piece.shape, piece.reach);
    std::optional<TransferLoad> load = shape ? costs.load_of(*shape, flags) : std::nullopt;
    if (!load) load = costs.load_of(stand_in(workload, piece), flags);
    const Reach& reach = workload.reaches[piece.reach];
    Demand demand{wire_of(reach) == Wire::network ? Kind::network : Kind::link, load.value_or(TransferLoad{})};
    if (reach.is_by_copy_engine) demand.load.sms = demand.load.yield = 0;
    return demand;
  };
  Contenders result{system, std::vector<Demand>(workload.graph.pieces.size())};
  for (size_t index = 0; index < result.demands.size(); ++index) {
    const Piece& piece = workload.graph.pieces[index];
    if (piece.keeps_its_time && piece.shape == none) continue;
    if (piece.resource == Piece::Resource::wire) {
      const auto [known, is_new] = transfers.try_emplace({piece.shape, piece.reach});
      if (is_new) known->second = transfer_of(piece);
      result.demands[index] = known->second;
    } else if (workload.measured) {
      // A Chakra trace does not say what ran beside its kernels, so they keep the contention that they had.
      result.demands[index].kind = piece.resource == Piece::Resource::flops ? Kind::flops : Kind::memory;
    }
  }
  return result;
}

}  // namespace fusesim::replay
