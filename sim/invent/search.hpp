#pragma once

#include "fusesim/models/own/own_schedule.hpp"
#include "fusesim/sim/engine/worker.hpp"
#include "fusesim/sim/invent/space.hpp"

namespace fusesim::invent {

inline constexpr const char* invented_name = "invented";

/// A design with its simulated time.
struct Timed {
  Design design;
  Seconds time{unlimited};
};

/// Writes designs as schedules and simulates them. Its budget counts the boxes that it writes and the activities that
/// it simulates, and not seconds, so a search gives the same result on any machine.
class Search {
 public:
  Search(const Space& space, engine::Worker& worker);

  /// Fails if the design cannot be written.
  OwnSchedule schedule_of(const Design& design) const;
  /// A design that cannot be written, or is too large, takes forever. So may one whose lower bound reaches `to_beat`.
  Seconds time_of(const Design& design, Seconds to_beat = Seconds(unlimited));

  /// Times a seed of every structure, then changes one decision at a time from the best seeds for as long as that
  /// gains, and at last tries other chunks. Returns where those descents ended, from the fastest on.
  std::vector<Timed> run(const std::string& tile);
  /// What `run` had found when it was interrupted: one design, or none.
  std::vector<Timed> best_so_far() const;
  /// Undoes the decisions that together gain less than `tolerance`.
  Timed simplified(Timed timed, double tolerance);

  int designs() const { return static_cast<int>(known_.size()); }
  int simulations() const { return simulations_; }
  /// Whether the budget ended the search.
  bool was_cut_short() const { return was_cut_short_; }

 private:
  struct Known {
    Seconds time{unlimited};
    bool is_bound = false;
  };

  Known measure(const Design& design, Seconds to_beat);
  /// Moves `timed` to each of `designs` that is faster. Returns whether there was one.
  bool improve(Timed& timed, const std::vector<Design>& designs);
  Timed descend(Timed from);
  bool has_spent(double share);

  const Space& space_;
  engine::Worker& worker_;
  OwnSchedule empty_;
  std::map<Design, Known> known_;
  int64_t work_ = 0;
  int simulations_ = 0;
  bool was_cut_short_ = false;
};

}  // namespace fusesim::invent
