#include "fusesim/sim/study/fastest_sharding.hpp"

#include "fusesim/base/error.hpp"
#include "fusesim/models/kernel_kinds/attention.hpp"

namespace fusesim {
namespace {

using namespace sharding;
using graphs::Graph, graphs::Node, graphs::Value, graphs::Placements, graphs::Move, graphs::Mesh, graphs::Shape,
    graphs::Strategy, graphs::ShardedPlan, graphs::elements_of, graphs::partial;
using Kind = Node::Kind;

constexpr size_t widest_beam = 128;
/// The beam keeps this many plans with the same placements of all live values. The closed forms ignore fusion, so such
/// plans may still differ.
constexpr size_t alike_in_the_beam = 4;
constexpr size_t most_plans_timed = 12;

/// A plan of the beam, extended by a strategy for the next node.
struct Extension {
  Seconds time{};
  size_t plan = 0;
  int pick = 0;
  Strategy strategy;
};

class BeamSearch {
 public:
  explicit BeamSearch(const Query& baseline)
      : query_(baseline), graph_(*sharding::plan_in(baseline).graph), last_use_(graph_.values.size()) {
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      for (const int value : graph_.nodes[index].inputs) last_use_[value] = index;
      if (graph_.nodes[index].like >= 0) last_use_[graph_.nodes[index].like] = index;
    }
    for (const int value : graph_.results()) last_use_[value] = graph_.nodes.size();
  }

  std::vector<ShardedPlan> run() {
    beam_ = {{Seconds{}, ShardedPlan{sharding::plan_in(query_).graph}}};
    for (size_t node = 0; node < graph_.nodes.size(); ++node) advance(node);
    std::vector<ShardedPlan> plans;
    for (auto& [time, plan] : beam_) {
      if (plans.size() < most_plans_timed) plans.push_back(std::move(plan));
    }
    return plans;
  }

 private:
  Seconds moving(int number, const Placements& from, const Placements& to) {
    const auto [entry, is_new] = moving_.try_emplace({number, from, to});
    if (!is_new) return entry->second;
    const Value& value = graph_.values[number];
    const Mesh& mesh = graph_.mesh;
    Placements now = from;
    for (const Move& move : moves_between(mesh, from, to)) {
      const double before = elements_of(mesh.local_shape(value.shape, now, 0));
      now[move.dimension] = move.to;
      const double bytes = std::max(before, elements_of(mesh.local_shape(value.shape, now, 0))) * size_of(value.dtype);
      const std::string kind = move.kind();
      if (kind.empty() || mesh.sizes[move.dimension] == 1 || bytes == 0) continue;
      const Collective collective = kind == "ag"   ? Collective::all_gather
                                    : kind == "ar" ? Collective::all_reduce
                                    : kind == "rs" ? Collective::reduce_scatter
                                                   : Collective::all_to_all;
      entry->second += collective_time(
          *query_.system, {collective, placement_of(mesh.line(0, move.dimension), query_.placement), bytes},
          Algorithm::library);
      if (std::max(move.from, move.to) > 0) entry->second += streaming_cost(*query_.system, 2 * bytes).total();
    }
    return entry->second;
  }

  Seconds computing(const Node& node, const Strategy& strategy) const {
    if (node.kind <= Kind::view) return {};
    const size_t first = node.first_operand();
    const Value& operand = graph_.values[node.inputs[first]];
    const Shape left = graph_.mesh.local_shape(operand.shape, strategy.inputs[first], 0);
    if (node.kind >= Kind::sum_to_shape)
      return streaming_cost(*query_.system, 2 * elements_of(left) * size_of(operand.dtype)).total();
    const Shape right =
        graph_.mesh.local_shape(graph_.values[node.inputs[first + 1]].shape, strategy.inputs[first + 1], 0);
    if (node.kind >= Kind::attention) {
      return attention_cost(*query_.system,
                            {{left[0] * left[1], left[2], right[2], 1, 1, left[3], left[3], 0, node.is_causal},
                             operand.dtype,
                             operand.dtype,
                             node.kind != Kind::attention})
          .total();
    }
    const int64_t rows = left.size() == 3 ? left[0] * left[1] : left[0];
    return gemm_cost(*query_.system, {rows, right.back(), left.back()},
                     {operand.dtype, graph_.values[node.outputs[0]].dtype})
        .total();
  }

  bool leaves_a_sum_open(const Node& node, const Strategy& strategy) const {
    return std::ranges::any_of(node.outputs, [&](int value) {
      const auto is_allowed = [](int own, int baseline) { return own != partial || baseline == partial; };
      return last_use_[value] == graph_.nodes.size() &&
             !std::ranges::equal(strategy.output, sharding::plan_in(query_).placements[value], is_allowed);
    });
  }

  std::vector<Extension> extensions_of(size_t plan) {
    const auto& [so_far, before] = beam_[plan];
    const Node& node = before.next();
    std::vector<Extension> all;
    try {
      std::vector<Strategy> strategies = before.candidates();
      for (int pick = 0; pick < std::ssize(strategies); ++pick) {
        if (leaves_a_sum_open(node, strategies[pick])) continue;
        Seconds time = so_far + computing(node, strategies[pick]);
        for (size_t input = 0; input < node.inputs.size(); ++input)
          time += moving(node.inputs[input], before.placements[node.inputs[input]], strategies[pick].inputs[input]);
        all.push_back({time, plan, pick, std::move(strategies[pick])});
      }
    } catch (const Error&) {
      // A redistribution that the chain asks for cannot follow this plan.
      return {};
    }
    return all;
  }

  void advance(size_t node) {
    std::vector<Extension> all;
    constexpr size_t most_extensions = 50'000;
    for (size_t plan = 0; plan < beam_.size() && all.size() < most_extensions; ++plan)
      std::ranges::move(extensions_of(plan), std::back_inserter(all));
    std::ranges::stable_sort(all, {}, &Extension::time);
    std::vector<std::pair<Seconds, ShardedPlan>> next;
    std::map<Placements, size_t> alike;
    for (Extension& each : all) {
      const ShardedPlan& before = beam_[each.plan].second;
      Placements live = each.strategy.output;
      for (size_t value = 0; value < before.placements.size(); ++value) {
        if (last_use_[value] > node)
          live.insert(live.end(), before.placements[value].begin(), before.placements[value].end());
      }
      if (next.size() == widest_beam || alike[live]++ >= alike_in_the_beam) continue;
      next.emplace_back(each.time, before).second.take(each.pick, std::move(each.strategy));
    }
    beam_ = std::move(next);
  }

  const Query& query_;
  const Graph& graph_;
  std::vector<size_t> last_use_;
  std::vector<std::pair<Seconds, ShardedPlan>> beam_;  ///< The partial plans, the fastest first.
  std::map<std::tuple<int, Placements, Placements>, Seconds> moving_;
};

}  // namespace

Prediction predict_plan(const Query& machine, ShardedPlan plan, engine::Worker& worker) {
  Query query = with_plan(machine, std::move(plan));
  std::vector<ChoiceGain> gains = make_choices(query, worker).gains;
  Prediction prediction = compare(query, schedules_to_compare(query), worker);
  prediction.choices = std::move(gains);
  return prediction;
}

Prediction fastest_plan(const Prediction& baseline, engine::Worker& worker) {
  Prediction best = baseline;
  const auto times_of = [](const Prediction& each) {
    return std::pair(each.schedules.back().time, each.schedules.front().time);
  };
  for (ShardedPlan& plan : BeamSearch(baseline.query).run()) {
    Prediction other = predict_plan(baseline.query, std::move(plan), worker);
    if (times_of(other).first < times_of(best).first * (1 - 1e-7) &&
        times_of(other).second <= times_of(baseline).second)
      best = std::move(other);
  }
  return best;
}

}  // namespace fusesim
