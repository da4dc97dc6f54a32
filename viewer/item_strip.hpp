#pragma once

#include <array>
#include <span>
#include <vector>

#include "fusesim/viewer/activity.hpp"

namespace fusesim::viewer {

/// What is drawn as one rectangle: a slice, a phase or a sample, or several that are too narrow to tell apart.
struct Item {
  Range time;
  uint32_t first = 0;  ///< The index of its first slice, phase or sample.
  uint32_t count = 1;
  /// The activities that take longest, and the nanoseconds of each, from which folded items are drawn.
  std::array<Activity, 4> activities{};
  std::array<float, 4> ns{};

  /// If there is no room for the activity, it shares a place with the shortest, and the longer of the two names it.
  void add(Activity activity, float time_ns);
  float busy_ns() const { return ns[0] + ns[1] + ns[2] + ns[3]; }
};

/// An item of one activity, which fills the share `strength` of it.
Item item_of(Range time, size_t index, Activity activity, double strength = 1);

/// Appends the items to `result`, and merges those narrower than `cell_ns` that start in one cell of that width.
void fold(std::span<const Item> items, int64_t cell_ns, std::vector<Item>& result);

/// One line of items that do not overlap, folded in advance for every zoom. A frame's cost thus depends on its pixels,
/// not on the number of items.
class ItemStrip {
 public:
  ItemStrip() : ItemStrip(std::vector<Item>()) {}
  /// The items must be in order of time.
  explicit ItemStrip(std::vector<Item> items);

  /// Appends the items that touch `time` to `result`, folded to cells of `cell_ns`.
  void collect(Range time, int64_t cell_ns, std::vector<Item>& result) const;

 private:
  struct Level {
    int64_t cell_ns = 0;
    std::vector<Item> items;
  };

  Range whole_;
  std::vector<Level> levels_;
};

}  // namespace fusesim::viewer
