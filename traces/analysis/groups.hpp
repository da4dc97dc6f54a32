#pragma once

#include <set>

#include "fusesim/traces/analysis/trace.hpp"

namespace fusesim {

/// The job's world size, as far as the trace tells.
int ranks_of_job(const Timeline& timeline);

/// Parses a list such as "[0, 8, 16]". Profilers abbreviate a list of more than 30, as "[0, 8, ...]" or "[0, 8, ...,
/// 248]"; its pattern is then continued. Returns an empty list if that does not give `size` ranks.
RankGroup ranks_in_list(std::string_view list, int size);

/// Finds which ranks a collective joined.
class GroupFinder {
 public:
  explicit GroupFinder(const Trace& trace);

  /// The groups that the call may belong to: one if the trace names it, several if it only lists the rank's groups, and
  /// otherwise none. The group of a send or receive that names its peer is those two ranks.
  const std::vector<RankGroup>& groups_of(const TracedCollective& call);

 private:
  std::vector<RankGroup> search(const TracedCollective& call) const;
  RankGroup recorded_group(const TracedCollective& call) const;

  const Timeline& timeline_;
  RankGroup all_;
  std::set<std::pair<int, int>> streams_of_all_;  ///< The (rank, track) pairs whose collectives join all ranks.
  std::map<std::string, std::vector<RankGroup>> found_;
};

}  // namespace fusesim
