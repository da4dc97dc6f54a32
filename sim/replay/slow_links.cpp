#include "fusesim/sim/replay/slow_links.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <ranges>
#include "fusesim/base/text.hpp"

namespace fusesim::replay {
namespace {

/// Smaller calls are bound by latency, and say little of a wire.
constexpr int64_t least_telling_bytes = 4 << 20;
/// A healthy job's quickest calls lie within this factor of each other, and of the upper end of their prediction.
constexpr double slow_factor = 1.3;

/// The time of each group's quickest call of each shape. That call met the least contention and waiting.
std::map<Shape, std::map<int, double>> quickest_calls(const Workload& workload, const Machine& machine) {
  std::map<std::pair<int, int>, double> quickest;
  std::vector<size_t> traced_ranks(workload.graph.pieces.size());
  for (const Item& item : workload.graph.items) {
    if (!workload.graph.communicates(item)) continue;
    const Piece& piece = workload.graph.pieces[item.piece];
    if (piece.shape == none) continue;
    // A call's time may be waiting, unless all its ranks are traced.
    const std::vector<RankGroup>& groups = workload.reaches[piece.reach].groups;
    if (groups.size() != 1 || ++traced_ranks[item.piece] < groups.front().size()) continue;
    double& least = quickest.try_emplace({piece.shape, piece.reach}, piece.ns).first->second;
    least = std::min(least, piece.ns);
  }
  std::map<Shape, std::map<int, double>> calls;
  for (const auto& [call, ns] : quickest) {
    const std::optional<Shape> shape = machine.placed(workload, call.first, call.second);
    if (shape && std::stoll(shape->second.at("bytes")) >= least_telling_bytes) calls[*shape][call.second] = ns;
  }
  return calls;
}

}  // namespace

std::string SlowLink::description(const Workload& workload) const {
  const RankGroup& group = workload.reaches[reach].groups.front();
  constexpr size_t most_named = 4;
  const std::string ranks = group.size() <= most_named
                                ? fmt::format("{}", fmt::join(group, ", "))
                                : fmt::format("{}, {}, ..., {}", group[0], group[1], group.back());
  return fmt::format("the link of ranks {}, {:.1f}x slower than {}", ranks, factor,
                     is_by_model ? "predicted" : "the others");
}

std::vector<SlowLink> slow_links(const Workload& workload, const Machine& machine, Costs& costs) {
  if (workload.recorded.is_own) return {};
  // A group's link is as good as its best shape shows.
  std::map<int, std::pair<SlowLink, bool>> groups;
  for (const auto& [shape, times] : quickest_calls(workload, machine)) {
    double usual = std::ranges::min(times | std::views::values);
    const double modelled = workload.system.empty() ? 0 : costs.ns_of(shape, machine.flags).value_or(0);
    const double model_doubt = std::exp(costs.spread_of(shape, machine.flags).value_or(0));
    const bool are_all_slow = modelled > 0 && usual > slow_factor * model_doubt * modelled;
    if (are_all_slow) usual = modelled;
    if (usual <= 0) continue;
    for (const auto& [reach, ns] : times) {
      const SlowLink link{reach, ns / usual, are_all_slow};
      auto& [best, is_slow] = groups.try_emplace(reach, link, true).first->second;
      if (link.factor < best.factor) best = link;
      is_slow &= link.factor > slow_factor;
    }
  }
  std::vector<SlowLink> links;
  for (const auto& [reach, group] : groups) {
    if (group.second) links.push_back(group.first);
  }
  std::ranges::stable_sort(links, std::greater<>(), &SlowLink::factor);
  return links;
}

}  // namespace fusesim::replay
