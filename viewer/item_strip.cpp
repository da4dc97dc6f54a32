#include "fusesim/viewer/item_strip.hpp"

#include <algorithm>
#include <limits>

namespace fusesim::viewer {

namespace {

/// The first item that ends at `time` or later. The search spreads from where evenly spaced items would put it, since a
/// binary search of a long strip misses the cache at every step.
auto first_reaching(const std::vector<Item>& items, Range whole, int64_t time) {
  const int64_t size = std::ssize(items);
  const double share = static_cast<double>(time - whole.begin) / static_cast<double>(whole.size() + 1);
  const auto guess = static_cast<int64_t>(std::clamp(share, 0.0, 1.0) * static_cast<double>(size));
  Range around{guess, guess};
  for (int64_t step = 8; around.begin > 0 && items[around.begin - 1].time.end >= time; step *= 4)
    around = {std::max<int64_t>(around.begin - step, 0), around.begin};
  for (int64_t step = 8; around.end < size && items[around.end].time.end < time; step *= 4)
    around = {around.end, std::min(around.end + step, size)};
  return std::ranges::lower_bound(items.begin() + around.begin, items.begin() + around.end, time, {},
                                  [](const Item& item) { return item.time.end; });
}

}  // namespace

void Item::add(Activity activity, float time_ns) {
  auto place = static_cast<size_t>(std::ranges::find(activities, activity) - activities.begin());
  if (place == ns.size()) {
    place = std::ranges::min_element(ns) - ns.begin();
    if (time_ns > ns[place]) activities[place] = activity;
  }
  ns[place] += time_ns;
}

Item item_of(Range time, size_t index, Activity activity, double strength) {
  return {time, static_cast<uint32_t>(index), 1, {activity}, {static_cast<float>(strength * real(time.size()))}};
}

void fold(std::span<const Item> items, int64_t cell_ns, std::vector<Item>& result) {
  constexpr int64_t closed = std::numeric_limits<int64_t>::min();
  int64_t cell_end = closed;
  for (const Item& item : items) {
    const bool is_narrow = item.count > 1 || item.time.size() < cell_ns;
    if (is_narrow && item.time.begin < cell_end) {
      Item& run = result.back();
      run.time.end = item.time.end;
      run.count += item.count;
      for (size_t place = 0; place < item.ns.size(); ++place) {
        if (item.ns[place] > 0) run.add(item.activities[place], item.ns[place]);
      }
    } else {
      result.push_back(item);
      // Cells lie on a fixed grid of time, so that the folding does not change as the view pans.
      cell_end = is_narrow ? (item.time.begin / cell_ns + 1) * cell_ns : closed;
    }
  }
}

ItemStrip::ItemStrip(std::vector<Item> items) {
  constexpr size_t few = 32;
  if (!items.empty()) whole_ = {items.front().time.begin, items.back().time.end};
  levels_.push_back({0, std::move(items)});
  std::vector<Item> folded;
  for (int64_t cell = 1; cell <= whole_.size() / 2 + 1 && levels_.back().items.size() > few; cell *= 2) {
    folded.clear();
    fold(levels_.back().items, cell, folded);
    // A level that saves little is not worth its memory.
    if (3 * folded.size() <= 2 * levels_.back().items.size()) levels_.push_back({cell, folded});
  }
}

void ItemStrip::collect(Range time, int64_t cell_ns, std::vector<Item>& result) const {
  const std::vector<Item>& items = (std::ranges::upper_bound(levels_, cell_ns, {}, &Level::cell_ns) - 1)->items;
  const auto first = first_reaching(items, whole_, time.begin);
  // A linear search is enough, since folding reads these items anyway.
  const auto last = std::find_if(first, items.end(), [&](const Item& item) { return item.time.begin > time.end; });
  fold({first, last}, cell_ns, result);
}

}  // namespace fusesim::viewer
