#pragma once

#include <string>
#include <vector>

#include "fusesim/models/schedule/schedule.hpp"

namespace fusesim {

inline constexpr int most_ranks_to_check = 256;

inline constexpr size_t most_findings = 10;

struct Finding {
  enum class Kind : uint8_t { malformed, deadlock, race, unready_read, missing_output, wrong_output };

  Kind kind;
  std::string message;  ///< Names the ranks and tasks.
};

const std::string& name_of(Finding::Kind kind);

struct CheckResult {
  std::vector<Finding> findings;  ///< The first few findings; empty if the schedule is proven.
  int64_t tasks = 0;
};

/// Proves that under any timing the schedule ends, no two tasks race, nothing is read before it is there, and each
/// rank's outputs hold just what it promises by the time that its own streams have ended.
CheckResult check(const Schedule& schedule);

/// A copy of the schedule in which the rank's wait number `position` passes at once, to show what that wait guards.
/// Fails if the rank has no such wait.
Schedule without_wait(Schedule schedule, int rank, int position);

}  // namespace fusesim
