#include "fusesim/sim/invent/search.hpp"

#include <set>

#include "fusesim/base/error.hpp"
#include "fusesim/base/watch.hpp"
#include "fusesim/sim/engine/lower_bound.hpp"
#include "fusesim/sim/invent/steps.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim::invent {
namespace {

// A unit of work takes about a microsecond.
constexpr int64_t work_budget = 4'000'000;
constexpr int64_t work_a_part = 8;
constexpr int64_t work_an_activity = 4;
/// No design may take more of the budget than this, since the finalists are simulated many times more.
constexpr int64_t most_work_a_design = work_budget / 25;

/// Smaller gains only lead a descent along plateaus.
constexpr double least_step = 3e-4;
/// A seed that takes so many times as long as the best one is not worth a descent.
constexpr double hopeless = 1.6;
constexpr size_t most_descents = 8;
constexpr size_t most_recuts = 4;

/// The slices of shards that all ranks multiply, each of which brings a product and a few steps.
int64_t parts_in(const Space& space, const Batches& batches) {
  int64_t parts = 0;
  for (const Batch& batch : batches.all) parts += std::ssize(batch.turns) + 1;
  return parts * space.query().placement.ranks;
}

void sort_without_repeats(std::vector<Timed>& all) {
  std::ranges::sort(all, {}, [](const Timed& timed) { return std::tie(timed.time, timed.design); });
  all.erase(std::ranges::unique(all, {}, &Timed::design).begin(), all.end());
}

}  // namespace

Search::Search(const Space& space, engine::Worker& worker)
    : space_(space), worker_(worker), empty_(invented_name, space.query()) {}

OwnSchedule Search::schedule_of(const Design& design) const {
  OwnSchedule schedule = empty_;
  (space_.gathers() ? write_gather : write_reduction)(schedule, space_, design, Batches(space_, design));
  return schedule;
}

Search::Known Search::measure(const Design& design, Seconds to_beat) {
  const int64_t writing = work_a_part * parts_in(space_, Batches(space_, design));
  if (writing > most_work_a_design) return {};
  work_ += writing;
  const ScheduleKind kind{invented_name, build_of(schedule_of(design))};
  const engine::Plan plan = lower(space_.query(), kind).plan;
  work_ += std::ssize(plan.activities);
  const int64_t simulating = work_an_activity * std::ssize(plan.activities);
  if (simulating > most_work_a_design) return {};
  if (const Seconds bound = engine::lower_bound(plan); bound >= to_beat) return {bound, /*is_bound=*/true};
  work_ += simulating;
  ++simulations_;
  return {simulate(space_.query(), kind, worker_).time()};
}

Seconds Search::time_of(const Design& design, Seconds to_beat) {
  const auto [entry, is_new] = known_.try_emplace(design);
  Known& known = entry->second;
  if (is_new || (known.is_bound && known.time < to_beat)) {
    try {
      known = measure(design, to_beat);
    } catch (const Error&) {
      // The system lacks an algorithm or SMs, or the schedule has too many streams.
      known = {};
    }
  }
  return known.is_bound ? Seconds(unlimited) : known.time;
}

bool Search::has_spent(double share) {
  const bool has = real(work_) >= share * real(work_budget);
  was_cut_short_ |= has;
  return has;
}

bool Search::improve(Timed& timed, const std::vector<Design>& designs) {
  const Seconds before = timed.time;
  for (const Design& each : designs) {
    if (has_spent(1)) break;
    const Design design = space_.settled(each);
    const Seconds to_beat = timed.time * (1 - least_step);
    if (const Seconds time = time_of(design, to_beat); time < to_beat) timed = {design, time};
  }
  return timed.time < before;
}

Timed Search::descend(Timed from) {
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (const Decision& decision : space_.decisions()) has_moved |= improve(from, decision.alternatives(from.design));
  }
  return from;
}

std::vector<Timed> Search::run(const std::string& tile) {
  std::vector<Timed> seeds;
  Seconds best(unlimited);
  for (const Design& design : space_.seeds(tile)) {
    if (has_spent(0.5)) break;
    seeds.push_back({design, time_of(design, best * hopeless)});
    best = std::min(best, seeds.back().time);
  }
  std::ranges::stable_sort(seeds, {}, &Timed::time);

  std::vector<Timed> ends;
  std::set<std::tuple<Route, bool, bool>> families;
  for (const auto& [design, time] : seeds) {
    if (time >= best * hopeless || families.size() == most_descents) break;
    if (families.emplace(design.route, design.persistent, design.order == Order::by_peer).second)
      ends.push_back({design, time});
  }
  WorkCount count(ends.size() + std::min(ends.size(), most_recuts), "descents");
  for (Timed& end : ends) {
    end = descend(end);
    count.add();
  }
  sort_without_repeats(ends);
  for (Timed& end : std::span(ends).first(std::min(ends.size(), most_recuts))) {
    while (improve(end, space_.recut(end.design))) end = descend(end);
    count.add();
  }
  sort_without_repeats(ends);
  return ends;
}

std::vector<Timed> Search::best_so_far() const {
  Timed best{{}, Seconds(unlimited)};
  for (const auto& [design, known] : known_) {
    if (!known.is_bound && known.time < best.time) best = {design, known.time};
  }
  return best.time < Seconds(unlimited) ? std::vector{best} : std::vector<Timed>{};
}

Timed Search::simplified(Timed timed, double tolerance) {
  const Seconds limit = timed.time * (1 + tolerance);
  for (const Decision& decision : space_.decisions()) {
    const Design plainer = space_.settled(decision.undone(timed.design));
    if (space_.decisions_in(plainer) >= space_.decisions_in(timed.design)) continue;
    if (const Seconds time = time_of(plainer, limit); time < limit) timed = {plainer, time};
  }
  return timed;
}

}  // namespace fusesim::invent
