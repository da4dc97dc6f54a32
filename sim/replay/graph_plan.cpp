#include "fusesim/sim/replay/graph_plan.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "fusesim/models/hardware/power.hpp"

// Each moment lies on a lane and waits for a flag, which every edge that leads to it raises.

namespace fusesim::replay {
namespace {

using engine::Activity;

class PlanWriter {
 public:
  PlanWriter(const Graph& graph, const Timing& alone, const Contenders& contenders)
      : graph_(graph),
        alone_(alone),
        system_(contenders.system),
        demands_(contenders.demands),
        strength_(contenders.strength),
        moments_(graph.recorded_ns.size()) {}

  GraphPlan write() && {
    for (int place = 0; place < std::ssize(alone_.order); ++place) moments_[alone_.order[place]].place = place;
    int ranks = 1;
    for (const Item& item : graph_.items) {
      moments_[item.start].item = moments_[item.end].item = &item;
      ranks = std::max(ranks, item.slice.rank + 1);
      if (item.piece != none && demands_[item.piece].kind == Demand::Kind::memory)
        streams_on_memory_[item.slice.rank].insert(item.slice.track);
    }
    for (const Edge& edge : graph_.edges) {
      // An edge that leads backwards was cut from a cycle.
      if (moments_[edge.from].place < moments_[edge.to].place) moments_[edge.to].edges.push_back(&edge);
    }
    flags_.resize(ranks);
    for (const int moment : alone_.order) add(moment);
    plan().header = {.ranks = ranks,
                     .flags = std::ranges::max(flags_),
                     .sms = system_.device.sms,
                     .time_scale = 1e-9 * std::max(std::ranges::max(alone_.ns), 1.0)};
    return std::move(result_);
  }

 private:
  struct Moment {
    const Item* item = nullptr;
    std::vector<const Edge*> edges;  ///< Those that lead to it.
    int place = 0;                   ///< Its place in the topological order.
    int32_t lane = engine::none;
    int32_t activity = engine::none;  ///< The activity that ends at this moment.
  };

  struct Tail {
    int moment = none;
    int32_t activity = engine::none;
  };

  engine::Plan& plan() { return result_.plan; }

  /// A lane goes on only where the graph has that order anyway: through an item, or along an edge on one track.
  int32_t lane_for(int number) {
    const Moment& moment = moments_[number];
    const auto track_of = [](const Item* item) {
      return item != nullptr ? std::pair(item->slice.rank, item->slice.track) : std::pair(0, none);
    };
    const auto may_follow = [&](int earlier) {
      const Moment& before = moments_[earlier];
      return before.lane != engine::none && tails_[before.lane].moment == earlier &&
             track_of(before.item) == track_of(moment.item);
    };
    if (moment.item != nullptr && may_follow(moment.item->start)) return moments_[moment.item->start].lane;
    for (const Edge* edge : moment.edges) {
      if (may_follow(edge->from)) return moments_[edge->from].lane;
    }
    plan().lanes.push_back({track_of(moment.item).first});
    tails_.emplace_back();
    return static_cast<int32_t>(tails_.size()) - 1;
  }

  int32_t append(int32_t lane, const Activity& activity) {
    const auto index = static_cast<int32_t>(plan().activities.size());
    int32_t& last = tails_[lane].activity;
    (last == engine::none ? plan().lanes[lane].first : plan().activities[last].next) = index;
    plan().activities.push_back(activity);
    return last = index;
  }

  /// Makes `from` raise a flag, `ns` after it has come.
  void signal(int from, int32_t rank, int32_t flag, double ns) {
    const Moment& moment = moments_[from];
    int32_t sender = moment.activity;
    if (plan().activities[sender].signal_flag != engine::none) {
      // An activity raises one flag, so a further one follows it.
      sender = static_cast<int32_t>(plan().activities.size());
      plan().activities.push_back({.next = plan().activities[moment.activity].next});
      plan().activities[moment.activity].next = sender;
      if (tails_[moment.lane].activity == moment.activity) tails_[moment.lane].activity = sender;
    }
    Activity& activity = plan().activities[sender];
    activity.signal_flag = flag;
    activity.signal_rank = rank;
    activity.signal_delay = 1e-9 * ns;
  }

  bool contends(const Edge& edge) const {
    const Item* item = moments_[edge.to].item;
    return edge.piece != none && item != nullptr && item->piece == edge.piece && graph_.pieces[edge.piece].ns >= 1 &&
           demands_[edge.piece].kind != Demand::Kind::nothing;
  }

  /// The lags around a collective only align its ranks' clocks, and the engine cannot go back in time.
  double lag_of(const Edge& edge) const {
    return edge.cause == Edge::Cause::arrival || contends(edge) ? 0 : std::max(edge.lag_ns, 0.0);
  }

  void add(int number) {
    Moment& moment = moments_[number];
    const int32_t lane = lane_for(number);
    const int32_t rank = plan().lanes[lane].rank;
    Activity arrival;
    for (const Edge* edge : moment.edges) {
      if (contends(*edge)) {
        Activity flow = flow_of(*moment.item);
        if (edge->from != tails_[lane].moment) {
          flow.wait_flag = flags_[rank]++;
          flow.wait_count = 1;
          signal(edge->from, rank, flow.wait_flag, 0);
        }
        moment.activity = append(lane, flow);
        result_.flows.emplace_back(moment.activity, edge->piece);
        continue;
      }
      if (arrival.wait_count++ == 0) arrival.wait_flag = flags_[rank]++;
      signal(edge->from, rank, arrival.wait_flag,
             lag_of(*edge) + (edge->piece == none ? 0 : graph_.pieces[edge->piece].ns));
    }
    if (arrival.wait_count > 0 || moment.activity == engine::none) moment.activity = append(lane, arrival);
    moment.lane = lane;
    tails_[lane].moment = number;
  }

  void pass(Demand::Kind kind, int rank, int track, double capacity) {
    if (capacity == unlimited) return;
    const auto [resource, is_new] =
        resources_.try_emplace({kind, rank, track}, static_cast<int32_t>(plan().capacities.size()));
    if (is_new) plan().capacities.push_back(capacity);
    plan().routes.push_back(resource->second);
  }

  /// A profile does not say how much of the device a kernel fills, so kernels contend only with transfers: each stream
  /// has the memory to itself, and SMs that a transfer holds count as pressure.
  Activity flow_of(const Item& item) {
    const Demand& demand = demands_[item.piece];
    const Seconds time(1e-9 * graph_.pieces[item.piece].ns);
    const double memory = system_.device.memory_rate();
    const int rank = item.slice.rank;
    Activity flow{.rate = 1e9, .route_begin = static_cast<int32_t>(plan().routes.size())};
    if (demand.is_transfer()) {
      const double wire = demand.kind == Demand::Kind::link ? system_.link.rate() : system_.network.rate();
      const double sms_left = 1 - std::min(strength_ * demand.load.sms / system_.device.sms, 0.9);
      flow.pressure = static_cast<float>(
          (1 + strength_ * demand.load.pressure) / std::pow(sms_left, system_.overlap.sm_scaling) - 1);
      flow.yield = static_cast<float>(demand.load.yield);
      flow.watts = static_cast<float>(strength_ * demand.load.watts);
      if (wire != unlimited && demand.load.wire_share > 0) {
        flow.rate = std::min(demand.load.wire_share * wire, memory / 2);
        pass(demand.kind, rank, none, wire);
        // A rank's memory serves a byte that leaves and one that arrives.
        for (const int track : streams_on_memory_[rank]) {
          for (int way = 0; way < 2; ++way) pass(Demand::Kind::memory, rank, track, memory);
        }
      }
    } else if (demand.kind == Demand::Kind::flops) {
      const PowerBudget power = power_budget(system_.device, time);
      flow.watts = static_cast<float>(power.draw);
      flow.watts_available = static_cast<float>(power.available);
    } else if (memory != unlimited) {
      flow.rate = memory;
      pass(Demand::Kind::memory, rank, item.slice.track, memory);
    }
    flow.is_kernel = flow.reserves_sms = !demand.is_transfer();
    flow.bytes = flow.rate * time.count();
    flow.route_size = static_cast<int32_t>(plan().routes.size()) - flow.route_begin;
    return flow;
  }

  const Graph& graph_;
  const Timing& alone_;
  const System& system_;
  const std::vector<Demand>& demands_;
  double strength_;
  std::vector<Moment> moments_;
  std::vector<Tail> tails_;     ///< The end of each lane so far.
  std::vector<int32_t> flags_;  ///< The flags of each rank so far.
  std::map<int, std::set<int>> streams_on_memory_;
  std::map<std::tuple<Demand::Kind, int, int>, int32_t> resources_;
  GraphPlan result_;
};

}  // namespace

GraphPlan plan_of(const Graph& graph, const Timing& alone, const Contenders& contenders) {
  return PlanWriter(graph, alone, contenders).write();
}

}  // namespace fusesim::replay
