#pragma once

#include <string>

#include "fusesim/models/schedule/schedule.hpp"
#include "fusesim/sim/engine/plan.hpp"
#include "fusesim/traces/timeline.hpp"

namespace fusesim {

struct SimulationOptions {
  bool eager = false;   ///< The host launches each kernel, one at a time.
  bool repeats = true;  ///< Sections count as often as they stand for.
  bool fold = true;     ///< A symmetric schedule is simulated on one rank or node.

  // Each of these takes one cost away, to show what it is worth.
  bool without_launches = false;    ///< Host time, start-ups, barriers and the latency of every message.
  bool without_contention = false;  ///< Kernels and transfers slowing each other through memory.
  bool without_power = false;       ///< The clock that transfers take from kernels.
  bool without_held_sms = false;    ///< SMs that communicate instead of computing.
  bool without_waves = false;       ///< Partial waves, fixed tiles and weights read again.
  bool without_kernels = false;     ///< All computing, which leaves the schedule's own collective.
};

namespace engine {

/// What an activity is, for reading the results. It stays in this process.
struct Note {
  int32_t label = none;
  int32_t wait_label = none;
  SliceKind kind = SliceKind::wait;
  SliceKind wait_kind = SliceKind::wait;
  Bound bound = Bound::latency;  ///< Of its flow.
  float host_time = 0;           ///< What the host spends on it, up to its `not_before`.
  double payload = 0;
  int from = 0;  ///< Of a transfer.
  int to = 0;
  Group group;
  int32_t exchange = none;  ///< Of interleaved transfers: their place in `exchanges`.
  int32_t gemm = none;      ///< Likewise in `gemms`.
};

/// The counter in which a timeline shows a resource's use; none for most.
struct Gauge {
  const char* name = nullptr;
  int rank = 0;
};

struct Lowered {
  Plan plan;
  std::vector<Note> notes;  ///< One for each activity.
  Names labels;
  std::vector<std::pair<std::string, std::string>> knobs;
  std::vector<Gauge> gauges;                                    ///< One for each resource.
  std::vector<std::vector<std::pair<int, int64_t>>> exchanges;  ///< The bytes to each rank.
  std::vector<std::pair<GemmShape, DType>> gemms;               ///< For the waves of a fused kernel, the whole.
  bool padded = false;
  std::vector<Section> sections;
  std::vector<int32_t> section_ends;  ///< The activities that end them, rank after rank.
};

/// Works out the costs of a schedule's tasks. Throws TooLarge if, judging by the first rank, there are too many.
Lowered lower(const System& system, const Schedule& schedule, const SimulationOptions& options);

}  // namespace engine
}  // namespace fusesim
