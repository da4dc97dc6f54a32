#pragma once

#include "fusesim/models/check/ordering.hpp"
#include "fusesim/models/check/rectangle_map.hpp"

namespace fusesim::checking {

/// Remembers who last touched each part of memory, and reports accesses that nothing orders.
class Races {
 public:
  enum class Use : uint8_t { read, write, add };

  Races(Context& context, const Ordering& ordering);

  void access(TaskId id, const Place& place, Use use);

  /// Reports writes to `place` that may still be under way when its rank has ended.
  void require_settled(const Place& place);

 private:
  struct Access {
    TaskId task;
    Use use;
  };

  // Rows that cross columns cut a buffer into as many pieces as their product.
  static constexpr int64_t pieces_an_access = 64;
  int64_t pieces_left_ = 500'000;

  Context& context_;
  const Ordering& ordering_;
  /// For each rank and buffer, the last write and all accesses since.
  std::vector<std::vector<RectangleMap<std::vector<Access>>>> history_;
};

}  // namespace fusesim::checking
