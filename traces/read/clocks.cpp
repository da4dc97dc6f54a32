#include <fmt/core.h>

#include <algorithm>

#include "fusesim/base/units.hpp"
#include "fusesim/traces/read/assembly.hpp"

namespace fusesim {
namespace {

constexpr int64_t same_end_ns = 100'000;
constexpr int64_t least_offset_ns = 500'000;
constexpr size_t fewest_collectives = 3;

std::vector<int64_t> ends_of_communication(const Timeline& timeline, int rank) {
  std::vector<int64_t> ends;
  timeline.for_each_slice(rank, [&](SliceId /*unused*/, const Slice& slice) {
    if (slice.kind == SliceKind::communication) ends.push_back(slice.end_ns);
  });
  std::ranges::sort(ends);
  return ends;
}

/// The clock offset between two ranks, from the ends of their collectives; 0 unless most ends agree on it.
int64_t offset_between(const std::vector<int64_t>& first, std::vector<int64_t> other) {
  if (first.size() != other.size() || first.size() < fewest_collectives) return 0;
  std::ranges::transform(other, first, other.begin(), std::minus<>());
  std::ranges::sort(other);
  const int64_t median = other[other.size() / 2];
  const auto agreeing =
      std::ranges::count_if(other, [&](int64_t each) { return std::abs(each - median) < same_end_ns; });
  return 4 * agreeing >= 3 * std::ssize(other) && std::abs(median) >= least_offset_ns ? median : 0;
}

void shift(RankTimeline& rank, int64_t by) {
  for (Track& track : rank.tracks) {
    for (Slice& slice : track.slices) {
      slice.start_ns += by;
      slice.end_ns += by;
    }
  }
  for (Counter& counter : rank.counters) {
    for (auto& sample : counter.samples) sample.first += by;
  }
}

}  // namespace

void align_clocks(Timeline& timeline, std::vector<std::string>& warnings) {
  if (timeline.is_own || timeline.ranks.size() < 2) return;
  const std::vector<int64_t> first = ends_of_communication(timeline, 0);
  std::vector<int64_t> offsets{0};
  offsets.reserve(timeline.ranks.size());
  for (int rank = 1; rank < std::ssize(timeline.ranks); ++rank)
    offsets.push_back(offset_between(first, ends_of_communication(timeline, rank)));
  const auto [least, most] = std::ranges::minmax(offsets);
  if (least == most) return;
  // Ranks are only shifted later, so that no time becomes negative.
  for (size_t rank = 0; rank < offsets.size(); ++rank) shift(timeline.ranks[rank], most - offsets[rank]);
  warnings.push_back(
      fmt::format("the ranks' clocks differ by up to {}, so they were aligned by the ends of their collectives",
                  format_nanoseconds(most - least)));
}

}  // namespace fusesim
