#pragma once

#include <string>

#include "fusesim/models/schedule/schedule.hpp"
#include "fusesim/sim/engine/plan.hpp"
#include "fusesim/sim/engine/step_parts.hpp"
#include "fusesim/traces/timeline.hpp"

namespace fusesim {

/// How much of a schedule that repeats itself is simulated.
enum class Repetition : uint8_t {
  until_steady,  ///< Each block runs until its copies take equal times, and that time then counts for the rest.
  quick,         ///< The shortest sample, as if it were steady. That is good enough to compare similar schedules.
  written_out
};

struct SimulationOptions {
  bool eager = false;  ///< The host launches each kernel, one at a time.
  Repetition repetition = Repetition::until_steady;
  bool fold = true;  ///< Ranks that do the same are simulated once.

  // Each of these takes one cost away, to show what it is worth.
  bool without_launches = false;    ///< Host time, start-ups, barriers and the latency of every message.
  bool without_contention = false;  ///< Kernels and transfers slowing each other through memory.
  bool without_power = false;       ///< The drop in kernels' clock from the power that transfers draw.
  bool without_held_sms = false;    ///< SMs that communicate instead of computing.
  bool without_waves = false;       ///< Partial waves, fixed tiles and weights read again.
  bool without_kernels = false;     ///< All computation, which leaves only the schedule's communication.

  /// The work of each part takes so many times as long as the models say.
  std::optional<ByPart<double>> part_factors;
  bool labels_parts = false;  ///< Activities bear the names of their parts, and not of their tasks.
};

namespace engine {

/// A description of an activity, for reading the results. It is not sent to the engine's process.
struct Note {
  int32_t label = none;
  int32_t wait_label = none;
  SliceKind kind = SliceKind::wait;
  SliceKind wait_kind = SliceKind::wait;
  Bound bound = Bound::latency;  ///< What limits the activity's flow.
  float host_time = 0;           ///< The host's time to launch the activity, which ends at its `not_before`.
  double payload = 0;
  int from = 0;  ///< The rank that sends a transfer.
  int to = 0;
  Group group;
  int32_t exchange = none;  ///< The index in `exchanges`, for interleaved transfers.
  int32_t gemm = none;      ///< The index in `gemms`, for a GEMM.
};

/// The timeline counter that shows a resource's use. Most resources have none, and a null name.
struct Gauge {
  const char* name = nullptr;
  int rank = 0;
};

/// Where one rank's section ends.
struct Seam {
  std::vector<int32_t> last;  ///< The last activity of each stream so far, or none.
  double host_time = 0;       ///< When the host has launched all of it.
};

struct Lowered {
  Plan plan;
  std::vector<Note> notes;  ///< One note for each activity.
  Names labels;
  std::vector<std::pair<std::string, std::string>> knobs;
  std::vector<Gauge> gauges;                                    ///< One gauge for each resource.
  std::vector<std::vector<std::pair<int, int64_t>>> exchanges;  ///< Each exchange's bytes to each rank.
  /// Each GEMM's shape and dtype. The waves of a fused kernel have the shape of the whole GEMM.
  std::vector<std::pair<GemmShape, DType>> gemms;
  bool padded = false;
  std::vector<Section> sections;
  std::vector<Seam> seams;        ///< One for each section, rank after rank.
  bool may_have_classes = false;  ///< Some of the plan's ranks may still be alike.
};

/// Works out the costs of a schedule's tasks. Throws TooLarge if, judging by the first rank, there are too many.
Lowered lower(const System& system, const Schedule& schedule, const SimulationOptions& options);

}  // namespace engine
}  // namespace fusesim
