#include "fusesim/sim/engine/simulation.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "fusesim/base/error.hpp"
#include "fusesim/sim/engine/simulated_timeline.hpp"

namespace fusesim {
namespace {

using engine::none;

/// Nanoseconds must fit a timeline's integers.
constexpr Seconds longest_time{9e9};

bool has_same_work(const engine::Plan& a, const engine::Plan& b) {
  return a.activities == b.activities && a.routes == b.routes && a.capacities == b.capacities;
}

double length_of_union(std::vector<std::pair<double, double>> spans) {
  std::ranges::sort(spans);
  double length = 0;
  double reached = 0;
  for (const auto& [start, end] : spans) {
    length += std::max(end - std::max(start, reached), 0.0);
    reached = std::max(reached, end);
  }
  return length;
}

}  // namespace

Simulation::Simulation(const System& system, const Schedule& schedule, const SimulationOptions& options,
                       engine::Worker& worker, const Simulation* similar)
    : Simulation(engine::lower(system, schedule, options), worker, similar, options.repeats) {}

Simulation::Simulation(engine::Lowered lowered, engine::Worker& worker, const Simulation* similar, bool repeats)
    : lowered_(std::move(lowered)),
      spans_(similar != nullptr && similar->sections_.empty() && has_same_work(similar->lowered_.plan, lowered_.plan)
                 ? similar->spans_
                 : worker.run(lowered_.plan)) {
  if (repeats && !lowered_.sections.empty()) repeat_sections();
  std::vector<double> computing(simulated_ranks());
  for (const engine::Lane& lane : lowered_.plan.lanes) {
    double end = 0;
    for (int32_t index = lane.first; index != none; index = lowered_.plan.activities[index].next) {
      const engine::Activity& activity = lowered_.plan.activities[index];
      if (activity.is_kernel) computing[lane.rank] += activity.delay + activity.solo_flow();
      end = spans_[index].end;
      if (end < 0) fail("the schedule deadlocks on rank {}; `fusesim check` names the tasks", lane.rank);
    }
    // If several ranks end together, the first counts as the slowest.
    if (Seconds(end) > time_ * (1 + 1e-9)) slowest_rank_ = lane.rank;
    time_ = std::max(time_, Seconds(end));
  }
  busiest_rank_ = static_cast<int>(std::ranges::max_element(computing) - computing.begin());
  computation_ = Seconds(computing[busiest_rank_]);
  if (time_ > longest_time) fail("this would take centuries; check the sizes and the units");
}

void Simulation::repeat_sections() {
  const std::vector<Section>& sections = lowered_.sections;
  // Each section's start time as simulated, and with all repeats. A section ends when its last rank does.
  std::vector<double> once(sections.size() + 1);
  std::vector<double> repeated(once.size());
  for (size_t index = 0; index < lowered_.section_ends.size(); ++index) {
    double& end = once[index % sections.size() + 1];
    end = std::max(end, spans_[lowered_.section_ends[index]].end);
  }
  for (size_t index = 0; index < sections.size(); ++index) {
    sections_.emplace_back(sections[index], sections[index].repeats * (once[index + 1] - once[index]));
    repeated[index + 1] = repeated[index] + sections_.back().second.count();
  }
  const auto section_at = [&](double time) {
    return std::upper_bound(once.begin() + 1, once.end() - 1, time) - once.begin() - 1;
  };
  const auto stretch = [&](double& time) {
    const auto index = section_at(time);
    if (time > 0) time = repeated[index] + sections[index].repeats * (time - once[index]);
  };
  for (size_t index = 0; index < spans_.size(); ++index) {
    engine::Span& span = spans_[index];
    engine::Activity& activity = lowered_.plan.activities[index];
    const double before = span.end - span.start;
    const double signal_repeats = sections[section_at(span.end)].repeats;
    for (double* time : {&span.released, &span.start, &span.end, &activity.not_before}) stretch(*time);
    const double factor = before > 0 ? (span.end - span.start) / before : 1;
    activity.delay *= factor;
    activity.bytes *= factor;
    activity.signal_delay *= signal_repeats;
  }
}

void Simulation::stretch(double factor) {
  for (engine::Span& span : spans_) {
    for (double* time : {&span.released, &span.start, &span.end}) *time *= factor;
  }
  for (engine::Activity& activity : lowered_.plan.activities) {
    for (double* time : {&activity.not_before, &activity.delay, &activity.signal_delay}) *time *= factor;
    activity.rate /= factor;
  }
  for (engine::Note& note : lowered_.notes) note.host_time *= static_cast<float>(factor);
  for (double& capacity : lowered_.plan.capacities) capacity /= factor;
  for (auto& [section, time] : sections_) time *= factor;
  for (Seconds* time : {&time_, &computation_}) *time *= factor;
}

int64_t Simulation::flows() const {
  return std::ranges::count_if(lowered_.plan.activities, [](const auto& activity) { return activity.bytes > 0; });
}

/// Calls `visit(index)` for each activity of the rank, lane by lane.
template <typename Visit>
void Simulation::for_each_activity(int rank, const Visit& visit) const {
  const auto& lanes = lowered_.plan.lanes;
  const auto first = std::ranges::lower_bound(lanes, rank, {}, &engine::Lane::rank);
  for (auto lane = first; lane != lanes.end() && lane->rank == rank; ++lane) {
    for (int32_t index = lane->first; index != none; index = lowered_.plan.activities[index].next) {
      visit(index);
    }
  }
}

RankTimeline Simulation::timeline(int rank) const { return engine::rank_timeline(lowered_, spans_, rank); }

Timeline Simulation::timeline() const { return engine::whole_timeline(lowered_, spans_); }

std::pair<double, Bound> Simulation::load_of(int rank) const {
  using Times = std::array<double, bound_names.size()>;
  Times computing{};
  Times communicating{};

  std::vector<std::pair<double, double>> transfers;
  double host = 0;
  for_each_activity(rank, [&](int32_t index) {
    const engine::Activity& activity = lowered_.plan.activities[index];
    Times& times = activity.is_kernel ? computing : communicating;
    times.at(static_cast<size_t>(activity.is_kernel ? Bound::launch : Bound::latency)) += activity.delay;
    if (activity.bytes > 0) {
      // A kernel counts with its solo time, since the spans of kernels that wait for each other's SMs overlap.
      const double flowing = activity.is_kernel ? activity.bytes / activity.rate
                                                : spans_[index].end - spans_[index].start - activity.delay;
      times.at(static_cast<size_t>(lowered_.notes[index].bound)) += flowing;
    }
    if (!activity.is_kernel) transfers.emplace_back(spans_[index].start, spans_[index].end);
    host = std::max(host, activity.not_before);
  });
  const auto total = [](const Times& times) { return std::accumulate(times.begin(), times.end(), 0.0); };
  // Transfers that run side by side count once.
  if (const double all = total(communicating), once = length_of_union(std::move(transfers)); once < all) {
    for (double& time : communicating) time *= once / all;
  }
  const Times& longer = total(computing) > total(communicating) ? computing : communicating;
  if (host > total(longer)) return {host, Bound::launch};
  if (total(longer) == 0) return {0, Bound::latency};
  return {total(longer), static_cast<Bound>(std::ranges::max_element(longer) - longer.begin())};
}

Bound Simulation::bound() const {
  // The busiest rank decides, since the rank that ends last may only have been waiting for it.
  auto busiest = load_of(0);
  for (int rank = 1; rank < simulated_ranks(); ++rank) {
    if (const auto load = load_of(rank); load.first > busiest.first * (1 + 1e-9)) busiest = load;
  }
  return busiest.second;
}

}  // namespace fusesim
