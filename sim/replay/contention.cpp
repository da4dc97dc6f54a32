#include "fusesim/sim/replay/contention.hpp"

#include <algorithm>
#include <cmath>

#include "fusesim/sim/replay/graph_plan.hpp"

namespace fusesim::replay {
namespace {

/// Whether a transfer ever runs beside other work of its rank. If none does, contention never begins.
bool contends(const Graph& graph, const Timing& timing, const std::vector<Demand>& demands) {
  // Kernels on one stream may overlap by a few microseconds, as one starts up while the other ends.
  std::vector<std::tuple<int, double, double, int, bool>> work;
  for (const Item& item : graph.items) {
    if (item.piece == none || demands[item.piece].kind == Demand::Kind::nothing) continue;
    const double end = timing.ns[item.end];
    work.emplace_back(item.slice.rank, end - graph.pieces[item.piece].ns, end, item.slice.track,
                      demands[item.piece].is_transfer());
  }
  std::ranges::sort(work);
  std::map<std::tuple<int, int, bool>, double> ends;
  for (const auto& [rank, start, end, track, is_transfer] : work) {
    for (auto other = ends.lower_bound({rank, 0, false}); other != ends.end(); ++other) {
      const auto [same_rank, other_track, other_is_transfer] = other->first;
      if (other_track != track && (is_transfer || other_is_transfer) && other->second > start + 1) return true;
    }
    ends[{rank, track, is_transfer}] = end;
  }
  return false;
}

/// What kernels lost beside transfers, over what the engine takes from them. Nothing if too few also ran alone.
std::optional<double> loss_over_model(const std::vector<Piece>& recorded, const std::vector<double>& slowdowns) {
  constexpr double least_evidence = 0.25;  // A share of all that the engine takes from kernels.
  constexpr double steady = 1.15;
  constexpr double most_slowdown = 3;
  std::map<int, std::vector<double>> alone;
  for (size_t index = 0; index < recorded.size(); ++index) {
    if (recorded[index].kernel != none && slowdowns[index] == 1)
      alone[recorded[index].kernel].push_back(recorded[index].ns);
  }
  for (auto& [kernel, times] : alone) std::ranges::sort(times);
  double lost = 0;
  double modelled = 0;
  double all = 0;
  for (size_t index = 0; index < recorded.size(); ++index) {
    const Piece& piece = recorded[index];
    if (piece.kernel == none || slowdowns[index] == 1) continue;
    all += piece.ns - piece.ns / slowdowns[index];
    const auto known = alone.find(piece.kernel);
    if (known == alone.end()) continue;
    // One name may stand for kernels of several sizes, whose times say nothing of each other.
    const std::vector<double>& times = known->second;
    const double usual = times[times.size() / 2];
    if (times[times.size() * 9 / 10] > steady * times[times.size() / 10] || steady * piece.ns < usual ||
        piece.ns > most_slowdown * usual)
      continue;
    lost += piece.ns - usual;
    modelled += piece.ns - piece.ns / slowdowns[index];
  }
  return modelled > least_evidence * all ? std::optional(std::max(lost, 0.0) / modelled) : std::nullopt;
}

}  // namespace

std::vector<double> slowdowns_of(const Graph& graph, const Contenders& contenders, engine::Worker& worker) {
  std::vector<double> slowdowns(graph.pieces.size(), 1);
  if (std::ranges::none_of(contenders.demands, &Demand::is_transfer)) return slowdowns;
  const Timing alone = time_moments(graph);
  if (!contends(graph, alone, contenders.demands)) return slowdowns;
  const GraphPlan lowered = plan_of(graph, alone, contenders);
  const std::vector<engine::Span> spans = worker.run(lowered.plan);
  for (const auto& [activity, piece] : lowered.flows) {
    // A collective lasts as long as on its slowest rank. The engine's rounding is no contention.
    const double slowdown = 1e9 * (spans[activity].end - spans[activity].start) / graph.pieces[piece].ns;
    if (slowdown > 1 + 1e-4) slowdowns[piece] = std::max(slowdowns[piece], slowdown);
  }
  return slowdowns;
}

RecordedContention recorded_contention(Graph recorded, Contenders contenders, engine::Worker& worker) {
  constexpr int most_rounds = 8;
  constexpr double tolerance = 0.01;  // A share of the time that contention costs.
  constexpr double most_strength = 2;
  const std::vector<Piece> pieces = recorded.pieces;
  RecordedContention found{std::vector<double>(pieces.size(), 1)};
  for (int round = 1;; ++round) {
    found.simulated = slowdowns_of(recorded, contenders, worker);
    double missed = 0;
    double lost = 0;
    for (size_t piece = 0; piece < pieces.size(); ++piece) {
      missed += recorded.pieces[piece].ns * std::abs(found.simulated[piece] - found.slowdowns[piece]);
      lost += recorded.pieces[piece].ns * (found.simulated[piece] - 1);
    }
    const std::optional<double> correction = loss_over_model(pieces, found.simulated);
    const double strength = std::min(contenders.strength * correction.value_or(1), most_strength);
    if (correction) found.strength = contenders.strength;
    const bool is_settled = missed <= tolerance * lost && std::abs(strength - contenders.strength) <= tolerance;
    if (is_settled || round == most_rounds) return found;
    contenders.strength = strength;
    if (correction) found.strength = strength;
    found.slowdowns = found.simulated;
    for (size_t piece = 0; piece < pieces.size(); ++piece)
      recorded.pieces[piece].ns = pieces[piece].ns / found.slowdowns[piece];
  }
}

}  // namespace fusesim::replay
