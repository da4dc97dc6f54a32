#include "fusesim/sim/engine/exchange.hpp"

#include <algorithm>
#include <cmath>

#include "fusesim/models/hardware/transfer_cost.hpp"

namespace fusesim::engine {
namespace {

/// A receiver's bytes flow in up to this many parts. Each part starts once a matching share of the senders has begun.
constexpr int most_parts = 4;
constexpr int senders_a_part = 4;

void add_bytes(std::vector<Share>& shares, const Route& route, double bytes) {
  if (bytes == 0 || route.size == 0) return;
  const auto found = std::ranges::find(shares, route.begin, [](const Share& share) { return share.route.begin; });
  (found == shares.end() ? shares.emplace_back(Share{route}) : *found).bytes += bytes;
}

void add_receiver(std::vector<Receivers>& all, int32_t rank, Seconds latency) {
  if (!all.empty() && all.back().first + all.back().count == rank && all.back().latency == latency) {
    ++all.back().count;
  } else {
    all.push_back({rank, 1, latency});
  }
}

}  // namespace

void add_lane(Lowered& result, int rank, std::span<const Activity> activities, Bound bound) {
  Plan& plan = result.plan;
  plan.lanes.push_back({rank, static_cast<int32_t>(plan.activities.size()), /*is_stream=*/false});
  for (const Activity& activity : activities) {
    plan.activities.push_back(activity);
    if (&activity != &activities.back()) plan.activities.back().next = static_cast<int32_t>(plan.activities.size());
    result.notes.push_back({.bound = bound});
  }
}

Outflow Exchanges::send(int rank, std::span<const Task> transfers) {
  Outflow out;
  double rows = 0;
  int32_t own_route = none;
  for (const Task& task : transfers) {
    const auto& transfer = std::get<Transfer>(task.work);
    const Route route = routes_.half_of(transfer, /*senders=*/true);
    const double payload = transfer.source.elements() * size_of(transfer.dtype) + transfer.extra_bytes;
    const double bytes = payload * routes_.overhead(rank, transfer, route);
    const int receiver = transfer.to % result_.plan.header.ranks;
    add_bytes(out.shares, route, bytes);
    if (transfer.to == rank && route.size > 0) own_route = route.begin;
    add_receiver(out.receivers, receiver, route.latency);
    Inflow& inflow = inflows_[{receiver, landed(transfer.notify.value())}];
    ++inflow.signals;
    out.crosses_nodes |= route.crosses_nodes;
    if (transfer.to == rank || payload == 0) continue;
    add_bytes(inflow.shares, routes_.half_of(transfer, /*senders=*/false), bytes);
    out.payloads.emplace_back(transfer.to, std::llround(payload));
    out.payload += payload;
    rows += static_cast<double>(transfer.source.rows.size());
  }
  const auto time_of = [](const Share& share) { return Seconds(share.bytes / share.route.rate); };
  std::ranges::stable_sort(out.shares, std::greater<>(), time_of);
  // A rank's copy to itself counts only if it is the slowest share.
  if (out.shares.size() > 1)
    out.shares.erase(std::remove_if(out.shares.begin() + 1, out.shares.end(),
                                    [&](const Share& share) { return share.route.begin == own_route; }),
                     out.shares.end());
  const auto& first = std::get<Transfer>(transfers.front().work);

  if (!out.shares.empty())
    out.time = std::max(time_of(out.shares.front()), sm_time(system_, first.mover, first.sms, out.payload, rows));
  return out;
}

void Exchanges::receive(bool with_latency) {
  if (inflows_.empty()) return;
  Plan& plan = result_.plan;
  for (const Lane& lane : plan.lanes) {
    for (int32_t index = lane.first; index != none; index = plan.activities[index].next) {
      Activity& activity = plan.activities[index];
      const auto inflow = inflows_.find({lane.rank, activity.wait_flag});
      if (inflow != inflows_.end()) activity.wait_count += static_cast<int32_t>(inflow->second.shares.size());
    }
  }
  for (const auto& [place, inflow] : inflows_) {
    const auto [rank, flag] = place;
    const int count = std::min(most_parts, static_cast<int>(divide_up(inflow.signals, senders_a_part)));
    for (const auto& [route, bytes] : inflow.shares) {
      std::vector<Activity> parts(count, {.bytes = bytes / count,
                                          .rate = route.rate,
                                          .route_begin = route.begin,
                                          .route_size = route.size,
                                          .wait_flag = arriving(Flag{flag / 2})});
      for (int part = 0; part < count; ++part) parts[part].wait_count = part * inflow.signals / count + 1;
      parts.back().signal_delay = with_latency ? route.latency.count() : 0;
      parts.back().signal_flag = flag;
      parts.back().signal_rank = rank;
      add_lane(result_, rank, parts, route.bound);
    }
  }
  std::ranges::stable_sort(plan.lanes, {}, [](const Lane& lane) { return std::pair(lane.rank, !lane.is_stream); });
}

}  // namespace fusesim::engine
