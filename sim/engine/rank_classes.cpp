#include "fusesim/sim/engine/rank_classes.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>

#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/random.hpp"

namespace fusesim::engine {
namespace {

/// Colours are 64-bit hashes. They are odd, so that a product of two loses no bits.
using Colour = uint64_t;

Colour mixed(Colour colour, uint64_t more) { return scramble(colour ^ scramble(more)) | 1U; }

/// A hash of all that an activity does, apart from where its bytes and signals go.
Colour colour_of(const Activity& work) {
  constexpr uint64_t multiplier = 0x9e3779b97f4a7c15;
  uint64_t hash = 0;
  const auto add = [&](uint64_t bits) { hash = std::rotl(hash ^ bits, 29) * multiplier; };
  for (const double value :
       {work.not_before, work.delay, work.bytes, work.rate, work.sms, work.signal_delay, double{work.pressure},
        double{work.yield}, double{work.watts}, double{work.watts_available}})
    add(std::bit_cast<uint64_t>(value));
  for (const int32_t value : {work.wait_flag, work.wait_count, work.signal_flag, work.early_flag}) add(value);
  for (const bool value : {work.is_kernel, work.reserves_sms, work.holds_copy_engine, work.next == none})
    add(value ? 1 : 0);
  return hash;
}

bool signals(const Activity& activity) { return activity.signal_flag != none || activity.early_flag != none; }

/// Numbers the colours in the order in which they first occur.
struct Classes {
  explicit Classes(const std::vector<Colour>& colours) {
    std::unordered_map<Colour, int32_t> numbers;
    for (int32_t index = 0; index < std::ssize(colours); ++index) {
      const auto [entry, is_new] = numbers.try_emplace(colours[index], static_cast<int32_t>(members.size()));
      if (is_new) members.emplace_back();
      members[entry->second].push_back(index);
      number_of.push_back(entry->second);
    }
  }

  std::vector<int32_t> number_of;
  std::vector<std::vector<int32_t>> members;
};

/// Finds the classes by colour refinement: each rank and resource takes in its neighbours' colours until no class
/// splits.
class Partition {
 public:
  explicit Partition(const Plan& plan) : plan_(plan), activities_(plan.header.ranks), ranks_(plan.header.ranks) {
    for (const Lane& lane : plan.lanes) {
      ranks_[lane.rank] = mixed(ranks_[lane.rank], lane.first == none ? 0 : 1);
      for (int32_t index = lane.first; index != none; index = plan.activities[index].next) {
        activities_[lane.rank].push_back(index);
        ranks_[lane.rank] = mixed(ranks_[lane.rank], colour_of(plan.activities[index]));
      }
    }
    for (const double capacity : plan.capacities) resources_.push_back(mixed(0, std::bit_cast<uint64_t>(capacity)));
  }

  /// Returns false as soon as the classes are too many to be worth it. A long ring with one odd rank splits by a class
  /// a round, so the search also ends once it has cost about as much as simulating every rank.
  bool refine() {
    constexpr size_t least_rounds = 32;
    size_t rounds_left = least_rounds + plan_.activities.size() / (ranks_.size() + resources_.size());
    for (size_t before = 0;; recolour()) {
      check_interruption();
      if (rounds_left-- == 0) return false;
      const size_t classes = Classes(ranks_).members.size();
      if (2 * classes > ranks_.size()) return false;
      if (before == 0) link();
      const size_t all = classes + Classes(resources_).members.size();
      if (std::exchange(before, all) == all) return true;
    }
  }

  ClassRun run(Worker& worker) const {
    const Classes ranks(ranks_);
    std::vector<size_t> firsts;
    const std::vector<Span> folded = worker.run(folded_plan(ranks, firsts));
    ClassRun result{std::vector<Span>(plan_.activities.size()), static_cast<int>(ranks.members.size())};
    for (size_t rank = 0; rank < activities_.size(); ++rank) {
      size_t at = firsts[ranks.number_of[rank]];
      for (const int32_t index : activities_[rank]) result.spans[index] = folded[at++];
    }
    return result;
  }

 private:
  /// The activities of a rank that take one route, or signal one audience. `label` sums the hashes of their places in
  /// the rank's order.
  struct Link {
    int32_t rank = 0;
    int32_t to = 0;
    Colour label = 0;
  };

  std::span<const int32_t> route_of(const Activity& activity) const {
    return std::span(plan_.routes).subspan(activity.route_begin, activity.route_size);
  }

  void link() {
    std::unordered_map<int32_t, int32_t> routes;
    std::map<std::array<int32_t, 3>, int32_t> audiences;
    audience_of_.assign(plan_.activities.size(), none);
    for (int32_t rank = 0; rank < std::ssize(activities_); ++rank) {
      std::map<int32_t, Colour> by_route;
      std::map<int32_t, Colour> by_audience;
      for (size_t place = 0; place < activities_[rank].size(); ++place) {
        const int32_t index = activities_[rank][place];
        const Activity& activity = plan_.activities[index];
        if (activity.route_size > 0) {
          const auto [entry, is_new] = routes.try_emplace(activity.route_begin, std::ssize(routes_));
          if (is_new) routes_.push_back(route_of(activity));
          by_route[entry->second] += mixed(0, place);
        }
        if (!signals(activity)) continue;
        const auto [entry, is_new] = audiences.try_emplace(
            {activity.signal_rank, activity.signal_ranks, activity.signal_stride}, std::ssize(audiences_));
        if (is_new) audiences_.push_back(&activity);
        by_audience[audience_of_[index] = entry->second] += mixed(1, place);
      }
      for (const auto& [route, label] : by_route) flows_.push_back({rank, route, label});
      for (const auto& [audience, label] : by_audience) signals_.push_back({rank, audience, label});
    }
  }

  /// Sums do not depend on the order of their terms, so they hash each multiset of neighbours.
  void recolour() {
    std::vector<Colour> passed(routes_.size());
    std::vector<Colour> users(routes_.size());
    std::vector<Colour> senders(audiences_.size());
    std::vector<Colour> around_ranks(ranks_.size());
    std::vector<Colour> around_resources(resources_.size());
    for (const Link& flow : flows_) users[flow.to] += flow.label * ranks_[flow.rank];
    for (size_t route = 0; route < routes_.size(); ++route) {
      for (const int32_t resource : routes_[route]) {
        passed[route] += resources_[resource];
        around_resources[resource] += users[route];
      }
    }
    for (const Link& flow : flows_) around_ranks[flow.rank] += flow.label * passed[flow.to];
    for (const Link& signal : signals_) senders[signal.to] += signal.label * ranks_[signal.rank];
    for (size_t audience = 0; audience < audiences_.size(); ++audience) {
      for_each_target(plan_, *audiences_[audience],
                      [&](int32_t rank, int32_t count) { around_ranks[rank] += count * senders[audience]; });
    }
    std::ranges::transform(ranks_, around_ranks, ranks_.begin(), mixed);
    std::ranges::transform(resources_, around_resources, resources_.begin(), mixed);
  }

  /// A flow stands for those of all `members` ranks of its class, which spread evenly over each class of resources.
  std::pair<int32_t, int32_t> add_route(const Activity& activity, size_t members, const Classes& resources,
                                        Plan& folded) const {
    std::map<int32_t, size_t> passes;
    for (const int32_t resource : route_of(activity)) passes[resources.number_of[resource]] += members;
    const auto begin = static_cast<int32_t>(folded.routes.size());
    for (const auto& [number, count] : passes)
      folded.routes.insert(folded.routes.end(), count / resources.members[number].size(), number);
    return {begin, static_cast<int32_t>(folded.routes.size()) - begin};
  }

  /// The members of each audience that stand for their class.
  std::vector<std::vector<Target>> first_members(const Classes& ranks) const {
    std::vector<std::vector<Target>> all(audiences_.size());
    for (size_t audience = 0; audience < all.size(); ++audience) {
      for_each_target(plan_, *audiences_[audience], [&](int32_t rank, int32_t count) {
        if (ranks.members[ranks.number_of[rank]].front() == rank)
          all[audience].push_back({ranks.number_of[rank], count});
      });
    }
    return all;
  }

  /// A signal stands for those of all ranks of its class.
  void address(Activity& activity, const std::vector<int32_t>& members, size_t place,
               const std::vector<std::vector<Target>>& audiences, Plan& folded) const {
    std::map<int32_t, int32_t> counts;
    for (const int32_t member : members) {
      for (const Target target : audiences[audience_of_[activities_[member][place]]])
        counts[target.rank] += target.count;
    }
    activity.signal_rank = static_cast<int32_t>(folded.targets.size());
    activity.signal_ranks = static_cast<int32_t>(counts.size());
    activity.signal_stride = 1;
    for (const auto& [rank, count] : counts) folded.targets.push_back({rank, count});
  }

  /// `firsts` gets the index of each class's first activity.
  Plan folded_plan(const Classes& ranks, std::vector<size_t>& firsts) const {
    const Classes resources(resources_);
    const std::vector<std::vector<Target>> audiences = first_members(ranks);
    Plan folded{plan_.header};
    folded.header.ranks = static_cast<int32_t>(ranks.members.size());
    for (const auto& members : resources.members) folded.capacities.push_back(plan_.capacities[members.front()]);
    for (const std::vector<int32_t>& members : ranks.members) {
      const int32_t rank = members.front();
      firsts.push_back(folded.activities.size());
      std::unordered_map<int32_t, std::pair<int32_t, int32_t>> routes;
      for (const int32_t index : activities_[rank]) {
        const size_t place = folded.activities.size() - firsts.back();
        if (place == 0 || folded.activities.back().next == none)
          folded.lanes.push_back({ranks.number_of[rank], static_cast<int32_t>(folded.activities.size())});
        Activity& activity = folded.activities.emplace_back(plan_.activities[index]);
        if (activity.next != none) activity.next = static_cast<int32_t>(folded.activities.size());
        if (signals(activity)) address(activity, members, place, audiences, folded);
        const auto [route, is_new] = routes.try_emplace(activity.route_size > 0 ? activity.route_begin : none);
        if (is_new) route->second = add_route(activity, members.size(), resources, folded);
        std::tie(activity.route_begin, activity.route_size) = route->second;
      }
    }
    return folded;
  }

  const Plan& plan_;
  std::vector<std::vector<int32_t>> activities_;  ///< Each rank's activities, lane after lane.
  std::vector<Colour> ranks_;
  std::vector<Colour> resources_;
  std::vector<std::span<const int32_t>> routes_;
  std::vector<const Activity*> audiences_;  ///< One sender for each set of ranks that is signalled.
  std::vector<int32_t> audience_of_;        ///< Indexed by activity.
  std::vector<Link> flows_;
  std::vector<Link> signals_;
};

}  // namespace

ClassRun run_in_classes(const Plan& plan, Worker& worker) {
  if (plan.header.ranks > 1) {
    if (Partition partition(plan); partition.refine()) return partition.run(worker);
  }
  return {worker.run(plan), plan.header.ranks};
}

}  // namespace fusesim::engine
