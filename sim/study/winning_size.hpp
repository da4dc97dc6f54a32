#pragma once

#include "fusesim/models/ops/query.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim {

/// The sizes at which an overlap beats `serial`: those around the query's own, or else the nearest.
struct WinningSize {
  std::string overlap;
  std::string flag;
  std::optional<int64_t> from;        ///< None if it loses at every size.
  std::optional<int64_t> lost_again;  ///< The first larger size that was seen to lose.
  int64_t least_tried = 0;
  int64_t most_tried = 0;
  /// The time without any overlap, where naming this one has changed `serial` too.
  std::optional<Seconds> plain_time;

  std::string sentence() const;
};

/// None unless the query, which has these flags, names an overlap that may lose.
std::optional<WinningSize> find_winning_size(const Query& query, Flags flags, engine::Worker& worker);

}  // namespace fusesim
