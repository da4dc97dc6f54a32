#include "fusesim/sim/replay/placement.hpp"

#include <algorithm>
#include <set>

namespace fusesim::replay {
namespace {

std::map<int, int> ranks_by_node(const RankGroup& group, int domain) {
  std::map<int, int> counts;
  for (const int rank : group) ++counts[rank / domain];
  return counts;
}

/// The distance between neighbouring ranks of a group; 0 if they are not evenly spaced.
int stride_of(RankGroup group) {
  std::ranges::sort(group);
  const int stride = group.size() > 1 ? group[1] - group[0] : 1;
  const auto differs = [&](int first, int second) { return second - first != stride; };
  return std::ranges::adjacent_find(group, differs) == group.end() ? stride : 0;
}

}  // namespace

Wire Reach::wire_on(int domain, int all_ranks) const {
  std::set<Wire> possible;
  for (const RankGroup& group : groups)
    possible.insert(ranks_by_node(group, domain).size() > 1 ? Wire::network : Wire::link);
  if (possible.size() == 1) return *possible.begin();
  if (all_ranks <= domain && (all_ranks > 1 || wire == Wire::unknown)) return Wire::link;
  return wire == Wire::unknown && ranks > domain ? Wire::network : wire;
}

int domain_of(const System& system, int all_ranks) {
  if (system.host_ranks == 0 || all_ranks <= system.link.ranks) return system.link.ranks;
  const int host = std::min(system.host_ranks, system.link.ranks);
  const int64_t nodes = divide_up(all_ranks, host);
  return static_cast<int>(divide_up(nodes, divide_up(nodes, system.link.ranks / host))) * host;
}

std::optional<Shape> placed_on(Shape shape, const RankGroup& group, int domain) {
  const std::map<int, int> counts = ranks_by_node(group, domain);
  const int on_first = counts.begin()->second;
  // A query can only describe nodes with equal numbers of ranks, and fewer on the last.
  for (const auto& [node, count] : counts) {
    if (count > on_first || (count < on_first && node != counts.rbegin()->first)) return std::nullopt;
  }
  // A single message gets no stride, since it does not share its wire with other groups.
  const int stride = shape.first == "send-recv" ? 0 : stride_of(group);
  const auto size = static_cast<int>(group.size());
  Flags& flags = shape.second;
  if (stride > 0 && (domain % stride == 0 || stride % domain == 0) &&
      on_first == std::clamp(domain / stride, 1, size)) {
    if (stride > 1) flags["stride"] = std::to_string(stride);
  } else if (counts.size() > 1) {
    flags["ranks-per-node"] = std::to_string(on_first);
  }
  return shape;
}

}  // namespace fusesim::replay
