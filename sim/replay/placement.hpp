#pragma once

#include <optional>

#include "fusesim/sim/replay/costs.hpp"
#include "fusesim/traces/timeline.hpp"

// Finds where the ranks of a traced collective lie, and so which wire it uses.

namespace fusesim::replay {

enum class Wire : uint8_t { unknown, link, network };

/// What a trace says about where a transfer's bytes go.
struct Reach {
  std::vector<RankGroup> groups;  ///< The candidate groups; exactly one if the group is known.
  int ranks = 0;                  ///< The group's size; 0 if it is unknown.
  Wire wire = Wire::unknown;      ///< The wire that the kernel uses, if it supports only one.
  bool has_one_peer = false;      ///< On a mesh, a transfer to one peer gets only that peer's link.
  bool is_by_copy_engine = false;

  /// The wire that is used with `domain` ranks in each scale-up domain, in a job of `all_ranks`.
  Wire wire_on(int domain, int all_ranks) const;

  auto operator<=>(const Reach&) const = default;
};

/// The job's ranks in each scale-up domain. Where domains span nodes, a job fills as few as it can, evenly.
int domain_of(const System& system, int all_ranks);

/// Adds the flags that place the shape's ranks on nodes as `group` lies. Returns nothing if the group lies unevenly.
std::optional<Shape> placed_on(Shape shape, const RankGroup& group, int domain);

}  // namespace fusesim::replay
