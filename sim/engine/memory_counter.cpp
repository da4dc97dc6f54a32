#include "fusesim/sim/engine/memory_counter.hpp"

#include <algorithm>
#include <utility>

#include "fusesim/sim/engine/splicing.hpp"

namespace fusesim::engine {

MemoryCounter::MemoryCounter(const Pipeline& pipeline, const StepMemory& memory, int rank, Range bounds)
    : rank_(rank), own_(memory.ranks[rank]), bounds_(bounds), in_flight_(pipeline, memory.stages) {
  set(0, 0);
}

void MemoryCounter::set(int64_t time_ns, double bytes) {
  constexpr double gibibyte = 1 << 30;
  set_counter(counter_, time_ns, (own_.lasting + bytes) / gibibyte);
}

void MemoryCounter::hold(Range time, double activations) {
  most_activations_ = std::max(most_activations_, activations);
  time = time.overlap(bounds_);
  if (time.empty()) return;
  set(time.begin, own_.staging + activations);
  set(time.end, own_.staging + in_flight_.held());
}

void MemoryCounter::add(const PipelineEvent& event, Range time, std::span<const Run> runs) {
  if (event.kind == PipelineEvent::Kind::update) set(time.begin, 0);
  if (event.kind != PipelineEvent::Kind::actions) return;
  std::vector<InFlight::Levels> levels;
  double peak = 0;
  for (const Action& action : event.actions) {
    if (const auto own = in_flight_.run(action)) peak = std::max(peak, levels.emplace_back(*own).peak());
  }
  // A pair fills as much as it frees.
  if (runs.empty() || levels.size() < event.actions.size()) return hold(time, peak);

  std::vector<std::vector<double>> by_part(levels.size());
  std::ranges::transform(levels, by_part.begin(), &InFlight::Levels::by_part);
  // A run that takes no time adds its level to its neighbour's, so that no peak is lost.
  Range open{time.begin, time.begin};
  double level = 0;
  for (const Run& run : runs) {
    if (!run.time.empty() && !open.empty()) hold(std::exchange(open, {}), std::exchange(level, 0));
    if (!run.time.empty()) open = run.time;
    level = std::max(level, run.part ? by_part[run.action][*run.part] : levels[run.action].others);
  }
  hold(open, level);
}

void MemoryCounter::add_left_out(int64_t micro_batches, Range time) {
  hold(time, most_activations_ + in_flight_.added_by(rank_, micro_batches));
}

}  // namespace fusesim::engine
