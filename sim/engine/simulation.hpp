#pragma once

#include "fusesim/sim/engine/lowering.hpp"
#include "fusesim/sim/engine/path_causes.hpp"
#include "fusesim/sim/engine/rank_classes.hpp"

namespace fusesim {

/// A schedule, simulated.
class Simulation {
 public:
  /// Fails if the schedule deadlocks. `similar` is another simulation of the same schedule: if it has the same plan,
  /// its spans are reused and the engine does not run.
  Simulation(const System& system, const Schedule& schedule, const SimulationOptions& options, engine::Worker& worker,
             const Simulation* similar = nullptr);

  /// Makes everything take `factor` times as long.
  void stretch(double factor);

  Seconds time() const { return time_; }
  /// The part of that time in which the busiest stage of a pipeline waits for the others.
  Seconds bubble() const { return bubble_; }
  bool is_padded() const { return lowered_.padded; }
  const std::vector<std::pair<std::string, std::string>>& knobs() const { return lowered_.knobs; }

  /// The sections of the busiest stage by name, each with the time of all its repeats, and then the bubble.
  const std::vector<std::pair<Section, Seconds>>& sections() const { return sections_; }

  /// The number of simulated ranks, which is fewer than the schedule has if it was folded.
  int simulated_ranks() const { return run_.classes; }
  /// The number of kernels and transfers that SimGrid ran as flows.
  int64_t flows() const;

  /// One rank's timeline, without names or details.
  RankTimeline timeline(int rank) const;
  Timeline timeline() const;
  /// The labels that the slices of one rank's timeline point to.
  const Names& labels() const { return lowered_.labels; }
  /// A schedule that repeats itself, written out from its sample in its real order and length; otherwise `timeline`.
  /// The title says what was left out to stay within `most_slices`.
  Timeline step_timeline(int64_t most_slices) const;

  /// The rank that computes longest, and its kernels' time if nothing else ran.
  int busiest_rank() const { return busiest_rank_; }
  Seconds computation() const { return computation_; }
  /// The part of that time by which the slowest device is slower than a usual one.
  Seconds lag_of_slowest_device() const { return computation_ * (1 - 1 / slowest_device_); }

  /// The rank that ends last.
  int slowest_rank() const { return slowest_rank_; }
  /// What the busiest rank spends most of its time on.
  Bound bound() const;

  /// The critical path's time by cause. The parts add up to `time`.
  engine::PathCauses path_causes() const;

 private:
  void run(engine::Lowered lowered, engine::Worker& worker, const Simulation* similar);
  /// Runs ever longer samples, until the last is steady.
  void run_outline(const System& system, const Schedule& schedule, const SimulationOptions& options,
                   engine::Worker& worker, const Simulation* similar);
  /// Stretches the time between each two seams by its section's repeats.
  void repeat_sections(const std::vector<double>& seams, const std::vector<double>& repeats);
  void measure();

  template <typename Visit>
  void for_each_activity(int rank, const Visit& visit) const;

  /// The time of a rank's computation, communication or launches, whichever is longest, and the bound that takes most
  /// of that time.
  std::pair<double, Bound> load_of(int rank) const;

  engine::Lowered lowered_;
  engine::ClassRun run_;
  /// A sample's plan and spans before they were stretched.
  std::shared_ptr<const std::pair<engine::Plan, engine::ClassRun>> sample_;

  std::shared_ptr<const Outline> outline_;
  double stretch_ = 1;
  double slowest_device_ = 1;

  std::vector<std::pair<Section, Seconds>> sections_;
  Seconds time_{};
  Seconds bubble_{};
  int slowest_rank_ = 0;
  Seconds computation_{};
  int busiest_rank_ = 0;
};

}  // namespace fusesim
