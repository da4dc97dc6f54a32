#pragma once

#include "fusesim/models/own/own_schedule.hpp"

namespace fusesim {

/// Finds how far the ranks of a finished schedule do the same, so that it can be folded.
class Symmetry {
 public:
  explicit Symmetry(const OwnSchedule& schedule);

  /// Whether a shift by a node, or in one node by a rank, maps the ranks' steps onto each other.
  bool holds_on(Placement placement) const {
    return (placement.nodes() == 1 ? 1 : placement.ranks_per_node) % period_ == 0;
  }

  /// A rank numbers its flags in the order in which it waits for them. So ranks are alike even if their flags' names,
  /// such as "from 3", differ. `rank` may be `everyone`.
  int number_of(const std::string& flag, int rank) const;
  int flags() const { return flags_; }

 private:
  void number_flags(const OwnSchedule& schedule);

  std::map<std::string, int> common_;  ///< The flags that one step raises on several ranks.
  std::vector<std::map<std::string, int>> awaited_;
  int flags_ = 0;
  int period_ = 1;
};

}  // namespace fusesim
