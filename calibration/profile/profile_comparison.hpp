#pragma once

#include "fusesim/calibration/profile/profiled_parts.hpp"
#include "fusesim/calibration/profile/profiled_steps.hpp"
#include "fusesim/models/ops/query.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim {

/// One step of a model, predicted and profiled.
struct ProfileComparison {
  const ScheduleKind* schedule = nullptr;  ///< The one that the query names, or else `serial`.
  int rank = 0;                            ///< The profile's rank, by its number in the job.
  ChosenStep chosen;
  PartTimes predicted;
  ProfiledParts profiled;
  /// Predicted parts that the profile cannot tell from another, each with the part that it is counted in.
  std::map<StepPart, StepPart> counted_in;
  std::vector<std::string> conflicts;  ///< Why the query cannot be what was profiled.
  std::vector<std::string> warnings;

  /// A prediction's parts, merged as `counted_in` says.
  PartTimes merged(PartTimes times) const;
  /// The part whose times differ most.
  StepPart largest_difference() const;
  /// Names that part, and after idling or waiting also the kernels that differ most.
  std::string summary() const;
};

/// The query is one of a model's step, and already `prepared`. `step` is the number of the profile's step to take.
ProfileComparison compare_with_profile(const Query& query, const Profile& profile, std::optional<int64_t> step,
                                       engine::Worker& worker);

/// Whether two counts of calls differ by at most that share of the larger.
bool calls_agree(double predicted, double profiled, double tolerance);

}  // namespace fusesim
