#include "fusesim/sim/predict/time_split.hpp"

#include "fusesim/traces/overlap.hpp"

namespace fusesim {

TimeSplit split_time(const Query& query, const Simulation& simulation, const RankTimeline& timeline) {
  std::vector<Exposure> exposures;
  exposures.reserve(simulation.labels().size());
  for (uint32_t label = 0; label < simulation.labels().size(); ++label)
    exposures.push_back(query.op->exposure_of(query, simulation.labels()[label]));

  // Each kind of communication gets what the kinds before it leave of the time without computation.
  TimeSplit split{{"compute", std::chrono::nanoseconds(measure_overlap(timeline).compute_ns())}};
  Seconds exposed{};
  for (size_t kind = 0; kind < exposure_names.size(); ++kind) {
    RankTimeline so_far = timeline;
    for (Track& track : so_far.tracks) {
      std::erase_if(track.slices, [&](const Slice& slice) {
        return slice.kind == SliceKind::communication && static_cast<size_t>(exposures[slice.name]) > kind;
      });
    }
    const Seconds before = std::exchange(exposed, std::chrono::nanoseconds(measure_overlap(so_far).exposed_ns()));
    split.emplace_back(exposure_names.at(kind), exposed - before);
  }
  const Seconds idle = std::max(simulation.time() - simulation.bubble() - split.front().second - exposed, Seconds{});
  split.front().second -= simulation.lag_of_slowest_device();
  split.back().second += simulation.lag_of_slowest_device();
  // Without a host to wait for, a rank that does nothing waits for its peers to begin.
  const bool has_host = query.eager || query.op->traits(query).is_served;
  if (!has_host) split.back().second += idle;
  split.emplace_back("bubble", simulation.bubble());
  split.emplace_back("host", has_host ? idle : Seconds{});
  return split;
}

}  // namespace fusesim
