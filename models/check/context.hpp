#pragma once

#include "fusesim/models/check/check.hpp"

namespace fusesim::checking {

struct TaskId {
  int rank = 0;
  int index = 0;

  bool operator==(const TaskId&) const = default;
};

/// A region that a task reads or writes, on some rank.
struct Place {
  int rank = 0;
  Region region;
};

/// All programs of a schedule, and what has been found in them.
class Context {
 public:
  explicit Context(const Schedule& schedule);

  int ranks() const { return static_cast<int>(programs_.size()); }
  const Program& program(int rank) const { return programs_[rank]; }
  const Task& task(TaskId id) const { return programs_[id.rank].tasks[id.index]; }

  /// One rank, or the group for `everyone`.
  Group ranks_in(int rank, Group group) const { return fusesim::ranks_in(rank, group, ranks()); }

  /// The task as text, such as "rank 1 task 7 (pull shard)".
  std::string describe(TaskId id) const;
  /// The place as text, such as "rank 1's gathered[0:128, 0:4096]".
  std::string describe(const Place& place) const;

  void report(Finding::Kind kind, std::string message);
  bool has_findings() const { return !result_.findings.empty(); }
  CheckResult result() && { return std::move(result_); }

 private:
  std::vector<Program> programs_;
  CheckResult result_;
};

/// Reports tasks that name a rank, flag or region that does not exist, or whose regions do not fit each other.
void check_form(Context& context);

}  // namespace fusesim::checking
