#include "fusesim/sim/predict/anchors.hpp"

#include <cmath>

#include "fusesim/base/error.hpp"
#include "fusesim/sim/engine/simulation.hpp"
#include "fusesim/sim/predict/kernel_anchors.hpp"

namespace fusesim {
namespace {

void slow_interconnect(System& system, double factor) {
  for (Tier* tier : {static_cast<Tier*>(&system.link), static_cast<Tier*>(&system.network)}) {
    tier->bandwidth /= factor;
    tier->latency *= factor;
  }
  for (MoverModel& mover : system.movers) {
    mover.startup *= factor;
    mover.step *= factor;
    mover.network_step *= factor;
  }
  system.link.package_bandwidth /= factor;
  system.link.package_latency *= factor;
  system.link.spine_latency *= factor;
  system.link.socket_bandwidth /= factor;
  system.link.between_sockets /= factor;
  system.library.chunk_time *= factor;
  system.device.sm_bandwidth /= factor;
  system.library.local_efficiency /= factor;
}

}  // namespace

Query anchored(Query query, const AnchorFactors& factors) {
  if (factors.gemm == 1 && factors.communication == 1 && !factors.replace_anchor) return query;
  auto system = std::make_shared<System>(*query.system);
  slow_gemms(*system, factors.gemm);
  slow_interconnect(*system, factors.communication);
  if (factors.replace_anchor)
    std::erase_if(system->kernel_anchors, [](const KernelAnchor& anchor) { return anchor.schedule == "serial"; });
  query.system = std::move(system);
  return query;
}

namespace {

/// The factors with which the model alone, without kernel anchors, reproduces the user's timings.
AnchorFactors factors_for(const Query& query, engine::Worker& worker) {
  AnchorFactors factors;
  const Query plain = with_settings(query, {});
  if (plain.system->device.peak(plain.dtype) == 0) {
    fail("--measured: the timings describe {} before --set, and it has no {} GEMM", plain.system->name,
         name_of(plain.dtype));
  }
  const Seconds gemm = gemm_cost(*plain.system, *plain.op->parts(plain).gemm, plain.gemm_types()).total();
  if (query.anchors.gemm) factors.gemm = *query.anchors.gemm / gemm;
  if (!query.anchors.communication) return factors;
  if (query.placement.ranks == 1) fail("--measured: one rank has no communication to anchor; leave comm out");

  // Memory and uneven shards keep the collective from scaling in exact proportion, so the factor is found by iteration.
  constexpr int most_rounds = 20;
  for (int round = 0; round < most_rounds; ++round) {
    const Query trial = anchored(plain, {1, factors.communication});
    const Simulation serial(*trial.system, make_schedule(trial, trial.op->schedules.front()), {}, worker);
    const double miss = *query.anchors.communication / (serial.time() - gemm);
    if (std::abs(miss - 1) < 1e-7) return factors;
    factors.communication *= miss;
    if (factors.communication < 1e-6 || factors.communication > 1e9) break;
  }
  fail("--measured: no interconnect lets {} do this collective in {}; check the unit and the shape", plain.system->name,
       format_time(*query.anchors.communication));
}

}  // namespace

AnchorFactors find_anchor_factors(const Query& query, engine::Worker& worker) {
  if (!query.anchors.gemm && !query.anchors.communication) return {};
  // A calibrated `serial` is later stretched by its kernel anchor, but the user's timings already include that stretch.
  constexpr int most_rounds = 30;
  const ScheduleKind& serial = query.op->schedules.front();
  AnchorFactors factors = factors_for(query, worker);
  const KernelAnchor* anchor = anchor_of(query, serial);
  if (anchor == nullptr) return factors;
  const auto [gemm, communication] = query.anchors;
  factors.replace_anchor = gemm && communication && *gemm + *communication < 2 * anchor->fixed;
  for (int round = 0; round < most_rounds && !factors.replace_anchor; ++round) {
    const Query trial = anchored(with_settings(query, {}), factors);
    const double stretch =
        anchored_slowdown(trial, serial, Simulation(*trial.system, make_schedule(trial, serial), {}, worker).time());
    Query unstretched = query;
    for (auto* timing : {&unstretched.anchors.gemm, &unstretched.anchors.communication}) {
      if (*timing) **timing /= stretch;
    }
    factors = factors_for(unstretched, worker);
  }
  return factors;
}

}  // namespace fusesim
