#include "fusesim/sim/predict/kernel_anchors.hpp"

#include <algorithm>

#include "fusesim/models/kernel_kinds/gemm.hpp"

namespace fusesim {
namespace {

constexpr double least_slowdown = 1e-3;

double slowdown_by(const KernelAnchor* anchor, Seconds modelled) {
  // If the user's kernel saves a fixed time over the model, a kernel shorter than those measured may not save as much.
  const Seconds bearer = anchor->fixed < Seconds{} ? std::max(modelled, anchor->shortest) : modelled;
  return std::max(anchor->factor + anchor->fixed / bearer, least_slowdown);
}

/// A floor on a fused kernel's time: it cannot beat its GEMM alone at the pace of the user's rows, the device's peak,
/// or the link.
Seconds least_time(const Query& query, double pace) {
  const Parts parts = query.op->parts(query);
  if (!parts.gemm || !parts.collective) return {};
  const System& system = *query.system;
  const double received = parts.collective->bytes * (1 - 1.0 / query.placement.ranks);
  return std::max({gemm_cost(system, *parts.gemm, query.gemm_types()).total() * std::min(pace, 1.0),
                   Seconds(parts.gemm->flops() / system.device.peak(query.dtype)),
                   Seconds(received / (system.link.bandwidth + system.network.bandwidth))});
}

}  // namespace

const KernelAnchor* anchor_of(const Query& query, const ScheduleKind& kind) {
  const auto& anchors = query.system->kernel_anchors;
  const auto found = std::find_if(anchors.rbegin(), anchors.rend(), [&](const KernelAnchor& anchor) {
    return anchor.op == query.op->name && anchor.schedule == kind.name;
  });
  return found == anchors.rend() || query.placement.ranks == 1 ? nullptr : &*found;
}

double anchored_slowdown(const Query& query, const ScheduleKind& kind, Seconds modelled) {
  const KernelAnchor* anchor = anchor_of(query, kind);
  if (anchor == nullptr) anchor = anchor_of(query, query.op->schedules.front());
  if (anchor == nullptr || modelled <= Seconds{}) return 1;
  return std::max(slowdown_by(anchor, modelled), std::min(1.0, least_time(query, anchor->factor) / modelled));
}

}  // namespace fusesim
