#pragma once

#include "fusesim/models/ops/query.hpp"
#include "fusesim/sim/engine/worker.hpp"

namespace fusesim {

/// From what size on an overlap beats `serial`.
struct WinningSize {
  std::string overlap;
  std::string flag;
  std::optional<int64_t> from;  ///< None if it loses at the largest size too.
  int64_t least_tried = 0;
  int64_t most_tried = 0;

  std::string sentence() const;
};

/// None unless the query, which has these flags, names an overlap that may lose.
std::optional<WinningSize> find_winning_size(const Query& query, Flags flags, engine::Worker& worker);

}  // namespace fusesim
