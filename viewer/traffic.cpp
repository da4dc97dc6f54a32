#include "fusesim/viewer/traffic.hpp"

#include <algorithm>
#include <utility>

#include "fusesim/base/text.hpp"

namespace fusesim::viewer {

void add_traffic(const Timeline& timeline, int rank, const Slice& slice, Traffic& traffic) {
  constexpr int64_t most_peers = 4096;
  const auto number = [&](std::string_view key) { return timeline.details.number(slice.details, key, 0); };
  const std::vector<std::string> each = split(timeline.details.value(slice.details, "bytes to each"), " :");
  for (size_t index = 0; index + 1 < each.size(); index += 2) {
    const int64_t peer = std::strtoll(each[index].c_str(), nullptr, 10);
    if (peer >= 0 && peer < most_peers)
      traffic[{rank, peer}] += std::strtoll(each[index + 1].c_str(), nullptr, 10) % (int64_t{1} << 50);
  }
  if (!each.empty()) return;
  const int64_t stride = std::clamp<int64_t>(number("group stride"), 1, most_peers);
  const Range group =
      number("group size") > 0
          ? Range{0, std::min(number("group size"), most_peers)}.shifted(number("group start") % (1 << 20))
          : Range{0, std::clamp<int64_t>(timeline.world_size, std::ssize(timeline.ranks),
                                         std::max(most_peers, std::ssize(timeline.ranks)))};
  for (const bool sends : {false, true}) {
    const int64_t named = number(sends ? "to" : "from") % (1 << 20);
    const Range peers = named < 0 ? group : Range{named, named + 1};
    for (int64_t index = 0; index < peers.size(); ++index) {
      const auto peer = static_cast<int>(peers.begin + index * stride);
      if (peer != rank && peer >= 0 && number("bytes") > 0)
        traffic[sends ? std::pair(rank, peer) : std::pair(peer, rank)] += number("bytes");
    }
  }
}

void unfold_traffic(const Timeline& timeline, Traffic& traffic) {
  constexpr int most_ranks = 512;
  const auto period = static_cast<int>(timeline.ranks.size());
  const int ranks = timeline.world_size;
  // Where ranks stand for classes or stages, the traffic of the others is not known.
  if (ranks <= period) return;
  if (timeline.simulation.contains("ranks_left_out") || timeline.simulation.contains("pipeline_ranks"))
    return traffic.clear();
  const auto folded = std::exchange(traffic, {});
  for (int shift = 0; ranks <= most_ranks && shift < ranks; shift += period) {
    for (const auto& [pair, bytes] : folded)
      traffic[{(pair.first + shift) % ranks, (pair.second + shift) % ranks}] = bytes;
  }
}

}  // namespace fusesim::viewer
