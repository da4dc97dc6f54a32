#include "fusesim/calibration/profile/predicted_parts.hpp"

#include <cmath>

#include "fusesim/models/schedule/outline.hpp"
#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {
namespace {

/// The simulation knows how often each section runs, and a sample of the step knows what each launches.
void add_predicted_calls(const Program& sample, const Simulation& simulation, PartTimes& times) {
  const std::vector<StepPart> parts = parts_of_tasks(sample);
  std::map<std::string, double> in_sample;
  std::map<std::string, double> in_step;
  for (const Section& section : sample.sections) in_sample[section.name] += section.repeats;
  for (const auto& [section, time] : simulation.sections()) in_step[section.name] = section.repeats;
  size_t task = 0;
  for (const Section& section : sample.sections) {
    std::vector<StepPart> launched;
    for (; task < section.end; ++task) {
      if (sample.tasks[task].launched) launched.push_back(parts[task]);
    }
    if (section.repeats == 0) continue;
    const ByPart<double> calls = count_calls(launched);
    const double repeats = section.repeats * in_step[section.name] / in_sample[section.name];
    for (const StepPart part : all_step_parts) times[part].calls += repeats * calls[part];
  }
  for (PartTime& part : times.values) part.calls = std::round(part.calls);
}

}  // namespace

PartTimes predicted_parts(const Query& query, const ScheduleKind& kind, engine::Worker& worker) {
  using enum StepPart;
  const Simulation simulation = simulate(query, kind, worker, {.labels_parts = true});
  std::vector<PartSlice> slices;
  for (const Track& track : simulation.timeline(simulation.busiest_rank()).tracks) {
    for (const Slice& slice : track.slices) {
      if (is_work(slice.kind))
        slices.push_back({slice.time(), step_part_named(simulation.labels()[slice.name]).value_or(waiting)});
    }
  }
  PartTimes times = share_out(slices, {0, std::llround(1e9 * (simulation.time() - simulation.bubble()).count())});

  // As in split_time, a usual device waits for the slowest, and only a host leaves a rank idle.
  const Seconds computation = simulation.computation();
  const double lag = computation > Seconds{} ? simulation.lag_of_slowest_device() / computation : 0;
  for (const StepPart part : all_step_parts) {
    if (!is_computation(part)) continue;
    times[waiting].time += lag * times[part].time;
    times[part].time *= 1 - lag;
  }
  times[waiting].time += simulation.bubble();
  if (!query.eager && !query.op->traits(query).is_served) times[waiting].time += std::exchange(times[idle].time, {});

  add_predicted_calls(make_schedule(query, kind).outline(1).sample.program(0, false), simulation, times);
  return times;
}

}  // namespace fusesim
