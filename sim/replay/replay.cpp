#include "fusesim/sim/replay/replay.hpp"

#include <algorithm>

#include <cmath>
#include "fusesim/base/text.hpp"
#include "fusesim/models/ops/flag_reading.hpp"
#include "fusesim/sim/replay/machine_change.hpp"
#include "fusesim/sim/replay/simulated_run.hpp"
#include "fusesim/sim/replay/slow_links.hpp"

namespace fusesim::replay {
namespace {

using Resource = Piece::Resource;

/// A kernel may keep its recorded contention, or change by twice as much as is simulated. Transfers share a wire by
/// arithmetic, so only this much of their change, in its logarithm, is in doubt.
constexpr double most_doubt_of_a_transfer = 0.15;

class WhatIf {
 public:
  WhatIf(const Workload& workload, const Flags& flags, Costs& costs)
      : workload_(workload), flags_(flags), costs_(costs), change_(workload, flags, costs), result_{workload.graph} {}

  /// The ends of the interval are not simulated again, but follow the contention of the `likeliest` replay.
  Replayed run(Guess guess = Guess::likeliest, const Replayed* likeliest = nullptr) && {
    if (flags_.contains("no-slow-links")) mend_links();
    if (change_.changes() || guess != Guess::likeliest) result_.modelled_share = change_.apply(graph(), guess);
    if (flags_.contains("fuse") || flags_.contains("fuse-only")) fuse(guess);
    if (parse_choice(flags_, "launch", {"recorded", "graph"}) == 1) launch_as_graphs(guess);
    if (removes_stragglers()) remove_stragglers();
    const auto overlap = parse_choice(flags_, "overlap", {"recorded", "none", "ideal"});
    if (overlap == 1) serialise();
    if (overlap == 2) overlap_ideally();
    result_.stretches = likeliest != nullptr ? likeliest->stretches : stretches(overlap == 2);
    for (size_t piece = 0; piece < result_.stretches.size(); ++piece) {
      const double stretch = result_.stretches[piece];
      double doubt = guess == Guess::likeliest ? 0 : std::abs(std::log(stretch));
      if (graph().pieces[piece].resource == Resource::wire) doubt = std::min(doubt, most_doubt_of_a_transfer);
      graph().pieces[piece].ns *= stretch * std::exp(guess == Guess::fastest ? -doubt : doubt);
    }
    result_.timing = time_moments(graph());
    measure();
    return std::move(result_);
  }

 private:
  Graph& graph() { return result_.graph; }

  /// The factor on each piece's time that takes the recorded contention out, and puts that of the changed graph in.
  std::vector<double> stretches(bool is_free_of_contention) {
    if (workload_.keeps_its_contention) return {};
    Contenders now = change_.target().contenders(workload_, costs_);
    // A Chakra trace's transfers have their times alone.
    if (!workload_.measured)
      return is_free_of_contention ? std::vector<double>{} : slowdowns_of(graph(), now, costs_.worker());
    const Contenders before = change_.origin().contenders(workload_, costs_);
    if (graph() == workload_.graph && now.demands == before.demands) return {};
    if (!workload_.contention) {
      workload_.contention =
          std::make_shared<const RecordedContention>(recorded_contention(workload_.graph, before, costs_.worker()));
    }
    const RecordedContention& recorded = *workload_.contention;
    now.strength = recorded.strength.value_or(1);
    Graph alone = graph();
    for (size_t piece = 0; piece < alone.pieces.size(); ++piece) alone.pieces[piece].ns /= recorded.slowdowns[piece];
    std::vector<double> factors =
        is_free_of_contention ? std::vector<double>(alone.pieces.size(), 1) : slowdowns_of(alone, now, costs_.worker());
    // Dividing by the simulated slowdown keeps a small change small.
    for (size_t piece = 0; piece < factors.size(); ++piece) factors[piece] /= recorded.simulated[piece];
    return factors;
  }

  void mend_links() {
    for (const SlowLink& link : slow_links(workload_, change_.origin(), costs_)) {
      for (Piece& piece : graph().pieces) {
        if (piece.reach == link.reach && !piece.keeps_its_time) piece.ns /= link.factor;
      }
    }
  }

  /// The ranks of a pipeline's trace each do a part of the job, so none of them is a straggler.
  bool removes_stragglers() const {
    return flags_.contains("no-stragglers") && !workload_.recorded.simulation.contains("pipeline_ranks");
  }

  /// A graph removes the launches, but a long stall of the host may be other work, such as loading data.
  void launch_as_graphs(Guess guess) {
    constexpr double longest_launch_ns = 1e6;
    for (Edge& edge : graph().edges) {
      if (edge.cause == Edge::Cause::host && (guess != Guess::slowest || edge.lag_ns < longest_launch_ns))
        edge.lag_ns = 0;
    }
  }

  /// A collective with two neighbours joins the one that saves more.
  void fuse(Guess guess) {
    const std::vector<std::string> ops{"ag-gemm", "gemm-rs", "gemm-ar", "ar-norm"};
    const auto only = flags_.contains("fuse") ? std::nullopt : parse_choice(flags_, "fuse-only", ops);
    std::map<int, double> savings;
    for (const Neighbours& pair : workload_.neighbours) {
      if (pair.shape == none || (only && workload_.shapes[pair.shape].first != ops[*only])) continue;
      const double both = graph().pieces[pair.collective].ns + graph().pieces[pair.kernel].ns;
      const double saving = both * change_.saving_of(pair, guess);
      double& most = savings.try_emplace(pair.collective, saving).first->second;
      most = std::max(most, saving);
    }
    for (const auto& [collective, saving] : savings) {
      graph().pieces[collective].ns -= std::min(saving, graph().pieces[collective].ns);
      result_.fused += saving > 0 ? 1 : 0;
    }
  }

  /// Removes waiting for stragglers: on each rank, a collective ends its transfer time after that rank arrives.
  void remove_stragglers() {
    std::vector<int> start_of(graph().recorded_ns.size(), none);
    for (const Item& item : graph().items) {
      if (graph().communicates(item)) start_of[item.end] = item.start;
    }
    for (Edge& edge : graph().edges) {
      if (edge.piece != none && start_of[edge.to] != none)
        edge = {start_of[edge.to], edge.to, 0, Edge::Cause::order, edge.piece};
    }
  }

  void serialise() {
    std::map<std::pair<int, bool>, int> last_ends;
    for (const Item& item : graph().items) {
      if (item.piece == none) continue;
      const bool communicates = graph().communicates(item);
      graph().edges.push_back({last_ends[{item.slice.rank, !communicates}], item.start});
      last_ends[{item.slice.rank, communicates}] = item.end;
    }
  }

  /// Ideal overlap: communication delays nothing, and runs back to back from the start of its rank's work.
  void overlap_ideally() {
    graph().scale(Edge::Cause::waiting, 0);
    for (Edge& edge : graph().edges) {
      if (edge.piece != none && graph().pieces[edge.piece].resource == Resource::wire) edge.piece = none;
    }
    std::map<int, int> last_ends;
    for (Item& item : graph().items) {
      int& last_end = last_ends.try_emplace(item.slice.rank, item.start).first->second;
      if (!graph().communicates(item)) continue;
      item.start = last_end;
      last_end = item.end = graph().add_moment(0);
      graph().edges.push_back({item.start, item.end, 0, Edge::Cause::order, item.piece});
    }
  }

  void measure() {
    std::map<int, std::pair<double, double>> spans;
    const bool is_by_rank = removes_stragglers();
    for (const Item& item : graph().items) {
      auto& [first, last] = spans.try_emplace(is_by_rank ? item.slice.rank : 0, unlimited, 0).first->second;
      first = std::min(first, result_.timing.ns[item.start]);
      last = std::max(last, result_.timing.ns[item.end]);
    }
    result_.span = Seconds(unlimited);
    for (const auto& [rank, times] : spans) {
      const Seconds span(1e-9 * (times.second - times.first));
      if (is_by_rank && span < result_.span) result_.counted_rank = rank;
      result_.span = std::min(result_.span, span);
    }
  }

  const Workload& workload_;
  const Flags& flags_;
  Costs& costs_;
  MachineChange change_;
  Replayed result_;
};

Replayed likeliest_of(const Workload& workload, const Flags& what_if, Costs& costs) {
  Replayed result = WhatIf(workload, what_if, costs).run();
  if (parse_choice(what_if, "overlap", {"recorded", "none", "ideal"}) != 2) return result;
  // Transfers that run side by side may beat the same ones back to back.
  Flags as_recorded = what_if;
  as_recorded.erase("overlap");
  Replayed other = WhatIf(workload, as_recorded, costs).run();
  return other.span < result.span ? other : result;
}

}  // namespace

Replayed replay(const Workload& workload, const Flags& what_if, Costs& costs) {
  const MachineChange change(workload, what_if, costs);
  if (!workload.query || !change.changes()) return likeliest_of(workload, what_if, costs);
  auto [moved, spread] = simulate_again(workload, change.target().flags, costs);
  Flags rest = what_if;
  rest.erase("system");
  rest.erase("set");
  Replayed result = likeliest_of(moved, rest, costs);
  result.modelled_share = 1;
  // On the same system, the errors of the two predictions mostly cancel.
  const double by_change =
      change_allowance *
      std::abs(std::log(moved.measured.value_or(Seconds(1)) / workload.measured.value_or(Seconds(1))));
  result.spread = change.changes_system() ? spread : std::min(spread, by_change);
  result.simulated = std::make_shared<const Timeline>(std::move(moved.recorded));
  return result;
}

std::pair<Seconds, Seconds> span_range(const Workload& workload, const Flags& what_if, const Replayed& likeliest,
                                       Costs& costs) {
  if (likeliest.simulated)
    return {likeliest.span * std::exp(-likeliest.spread), likeliest.span * std::exp(likeliest.spread)};
  return std::minmax({WhatIf(workload, what_if, costs).run(Guess::fastest, &likeliest).span, likeliest.span,
                      WhatIf(workload, what_if, costs).run(Guess::slowest, &likeliest).span});
}

std::pair<double, double> fusable_shares(const Workload& workload) {
  std::map<int, bool> has_shape;
  for (const Neighbours& pair : workload.neighbours) has_shape[pair.collective] |= pair.shape != none;
  double all = 0;
  for (const Piece& piece : workload.graph.pieces) all += piece.resource == Resource::wire ? piece.ns : 0;
  std::pair<double, double> shares;
  for (const auto& [piece, is_known] : has_shape) {
    const double share = all > 0 ? workload.graph.pieces[piece].ns / all : 0;
    shares.first += share;
    shares.second += is_known ? share : 0;
  }
  return shares;
}

}  // namespace fusesim::replay
