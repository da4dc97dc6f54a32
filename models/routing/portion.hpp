#pragma once

#include "fusesim/base/range.hpp"

namespace fusesim {

/// `count` of `parts` near-equal parts of something, from part `first` on.
struct Portion {
  int first = 0;
  int parts = 1;
  int count = 1;

  Range of(int64_t all) const {
    return {Range{0, all}.part(first, parts).begin, Range{0, all}.part(first + count - 1, parts).end};
  }
  auto operator<=>(const Portion&) const = default;
};

}  // namespace fusesim
