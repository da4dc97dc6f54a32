#include "fusesim/sim/engine/simulation.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "fusesim/base/error.hpp"
#include "fusesim/sim/engine/pipeline.hpp"
#include "fusesim/sim/engine/simulated_timeline.hpp"
#include "fusesim/sim/engine/steady_state.hpp"
#include "fusesim/sim/engine/step_timeline.hpp"

namespace fusesim {
namespace {

using engine::none;

/// Nanoseconds must fit a timeline's integers.
constexpr Seconds longest_time{9e9};

/// Two samples agree if their totals differ by less than this share.
constexpr double agreement = 2e-4;
/// A sample of this size that is still not steady counts as it is.
constexpr size_t most_activities_to_double = 200'000;

constexpr const char* bubble_name = "pipeline bubble";

/// Whether the shortest sample is sure to be too short, so that running it would be wasted.
bool cannot_be_steady(const Outline& shortest) {
  return shortest.overlaps_seams || shortest.sample.slow_rank || !shortest.sample.program(0, false).symmetric;
}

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
    : slowest_device_(schedule.slowest_device) {
  if (schedule.outline && options.repetition != Repetition::written_out) {
    run_outline(system, schedule, options, worker, similar);
  } else {
    run(engine::lower(system, schedule, options), worker, similar);
  }
  measure();
}

void Simulation::run(engine::Lowered lowered, engine::Worker& worker, const Simulation* similar) {
  lowered_ = std::move(lowered);
  const engine::Plan& plan = lowered_.plan;
  if (similar != nullptr && has_same_work(similar->sample_ ? similar->sample_->first : similar->lowered_.plan, plan)) {
    run_ = similar->sample_ ? similar->sample_->second : similar->run_;
  } else {
    run_ = lowered_.may_have_classes ? engine::run_in_classes(plan, worker)
                                     : engine::ClassRun{worker.run(plan), plan.header.ranks};
  }
  for (const engine::Lane& lane : plan.lanes) {
    for (int32_t index = lane.first; index != none; index = plan.activities[index].next) {
      if (run_.spans[index].end < 0)
        fail("the schedule deadlocks on rank {}; `fusesim check` names the tasks", lane.rank);
    }
  }
}

void Simulation::run_outline(const System& system, const Schedule& schedule, const SimulationOptions& options,
                             engine::Worker& worker, const Simulation* similar) {
  Outline outline = schedule.outline(0);
  const bool is_exact = options.repetition == Repetition::until_steady && !outline.is_longest;
  if (is_exact && cannot_be_steady(outline)) outline = schedule.outline(2);
  for (double before = 0;; outline = schedule.outline(std::max(2 * outline.copies, 2))) {
    run(engine::lower(system, outline.sample, options), worker, similar);
    const engine::SampleTimes sample(outline, lowered_, run_.spans);
    const engine::PipelineTime step = engine::time_pipeline(outline, sample.pass_times());
    // Ranks that never meet each keep a pace of their own. The total then shows whether more copies change anything.
    const bool agrees =
        std::abs(std::exchange(before, outline.copies > 0 ? step.time : 0) - step.time) <= agreement * step.time;
    const bool is_too_long = outline.copies > 0 && lowered_.plan.activities.size() > most_activities_to_double;
    if (is_exact && !sample.is_steady() && !(agrees && sample.is_led_by_the_slowest()) && !is_too_long) continue;

    std::vector<double> repeats(lowered_.sections.size());
    for (size_t pass = 0; pass < step.runs.size(); ++pass) sample.count(outline.passes[pass], step.runs[pass], repeats);
    sample_ = std::make_shared<const std::pair<engine::Plan, engine::ClassRun>>(lowered_.plan, run_);
    repeat_sections(sample.seams(), repeats);
    // Sends are counted by their time, which leaves noise in the last digits.
    for (auto& [section, time] : sections_) section.repeats = std::round(section.repeats * 1e9) / 1e9;
    bubble_ = Seconds(step.bubble);
    if (outline.pipeline.ranks > 1) sections_.emplace_back(Section{bubble_name}, bubble_);
    outline_ = std::make_shared<const Outline>(std::move(outline));
    return;
  }
}

void Simulation::measure() {
  std::vector<double> computing(lowered_.plan.header.ranks);
  for (const engine::Lane& lane : lowered_.plan.lanes) {
    double end = 0;
    for (int32_t index = lane.first; index != none; index = lowered_.plan.activities[index].next) {
      const engine::Activity& activity = lowered_.plan.activities[index];
      if (activity.is_kernel) computing[lane.rank] += activity.delay + activity.solo_flow();
      end = run_.spans[index].end;
    }
    // If several ranks end together, the first counts as the slowest.
    if (Seconds(end) > time_ * (1 + 1e-9)) slowest_rank_ = lane.rank;
    time_ = std::max(time_, Seconds(end));
  }
  time_ += bubble_;
  // Rounding must not choose among ranks that compute equally long.
  const double longest = std::ranges::max(computing) * (1 - 1e-7);
  busiest_rank_ = static_cast<int>(std::ranges::find_if(computing, [&](double time) { return time >= longest; }) -
                                   computing.begin());
  computation_ = Seconds(computing[busiest_rank_]);
  if (time_ > longest_time) fail("this would take centuries; check the sizes and the units");
}

void Simulation::repeat_sections(const std::vector<double>& seams, const std::vector<double>& repeats) {
  std::vector<double> repeated(seams.size());
  for (size_t index = 0; index < repeats.size(); ++index) {
    const Seconds time(repeats[index] * (seams[index + 1] - seams[index]));
    repeated[index + 1] = repeated[index] + time.count();
    if (repeats[index] == 0) continue;
    const std::string& name = lowered_.sections[index].name;
    auto named = std::ranges::find(sections_, name, [](const auto& each) { return each.first.name; });
    if (named == sections_.end()) named = sections_.insert(named, {{name, 0, 0}, {}});
    named->first.repeats += repeats[index];
    named->second += time;
  }
  const auto section_at = [&](double time) {
    return std::upper_bound(seams.begin() + 1, seams.end() - 1, time) - seams.begin() - 1;
  };
  const auto stretch = [&](double& time) {
    const auto index = section_at(time);
    if (time > 0) time = repeated[index] + repeats[index] * (time - seams[index]);
  };
  for (size_t index = 0; index < run_.spans.size(); ++index) {
    engine::Span& span = run_.spans[index];
    engine::Activity& activity = lowered_.plan.activities[index];
    const double before = span.end - span.start;
    const double signal_repeats = repeats[section_at(span.end)];
    for (double* time : {&span.released, &span.start, &span.end, &activity.not_before}) stretch(*time);
    const double factor = before > 0 ? (span.end - span.start) / before : 1;
    activity.delay *= factor;
    activity.bytes *= factor;
    activity.signal_delay *= signal_repeats;
  }
}

engine::PathCauses Simulation::path_causes() const {
  engine::PathCauses causes = engine::path_causes(lowered_, run_.spans);
  if (bubble_ > Seconds{}) causes.by_label[bubble_name] = causes.bubble = bubble_;
  return causes;
}

void Simulation::stretch(double factor) {
  for (engine::Span& span : run_.spans) {
    for (double* time : {&span.released, &span.start, &span.end}) *time *= factor;
  }
  for (engine::Activity& activity : lowered_.plan.activities) {
    for (double* time : {&activity.not_before, &activity.delay, &activity.signal_delay}) *time *= factor;
    activity.rate /= factor;
  }
  for (engine::Note& note : lowered_.notes) note.host_time *= static_cast<float>(factor);
  for (double& capacity : lowered_.plan.capacities) capacity /= factor;
  for (auto& [section, time] : sections_) time *= factor;
  stretch_ *= factor;
  for (Seconds* time : {&time_, &bubble_, &computation_}) *time *= factor;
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

RankTimeline Simulation::timeline(int rank) const { return engine::rank_timeline(lowered_, run_.spans, rank); }

Timeline Simulation::timeline() const { return engine::whole_timeline(lowered_, run_.spans); }

Timeline Simulation::step_timeline(int64_t most_slices) const {
  if (!outline_) return timeline();
  engine::Lowered sample = lowered_;
  sample.plan = sample_->first;
  for (engine::Note& note : sample.notes) note.host_time /= static_cast<float>(stretch_);
  return engine::step_timeline(*outline_, sample, sample_->second.spans, busiest_rank_, stretch_, most_slices);
}

std::pair<double, Bound> Simulation::load_of(int rank) const {
  using Times = std::array<double, bound_names.size()>;
  Times computing{};
  Times communicating{};

  std::vector<std::pair<double, double>> transfers;
  double host = 0;
  for_each_activity(rank, [&](int32_t index) {
    const engine::Activity& activity = lowered_.plan.activities[index];
    if (lowered_.notes[index].kind == SliceKind::host) {
      host += activity.delay;
      return;
    }
    Times& times = activity.is_kernel ? computing : communicating;
    times.at(static_cast<size_t>(activity.is_kernel ? Bound::launch : Bound::latency)) += activity.delay;
    if (activity.bytes > 0) {
      // A kernel counts with its solo time, since the spans of kernels that wait for each other's SMs overlap.
      const double flowing = activity.is_kernel ? activity.bytes / activity.rate
                                                : run_.spans[index].end - run_.spans[index].start - activity.delay;
      times.at(static_cast<size_t>(lowered_.notes[index].bound)) += flowing;
    }
    if (!activity.is_kernel) transfers.emplace_back(run_.spans[index].start, run_.spans[index].end);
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
  for (int rank = 1; rank < lowered_.plan.header.ranks; ++rank) {
    if (const auto load = load_of(rank); load.first > busiest.first * (1 + 1e-9)) busiest = load;
  }
  return busiest.second;
}

}  // namespace fusesim
