#include "fusesim/sim/invent/draws.hpp"

#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "fusesim/base/random.hpp"
#include "fusesim/models/system/figures.hpp"
#include "fusesim/sim/predict/evidence.hpp"

namespace fusesim::invent {
namespace {

// Like a prediction's, each spread gives an 80% interval: the value times exp(+-spread). docs/invent.md has the
// sources.

/// Published barriers take 4 to 9 us, which is a factor of 1.5 each way. Every fixed cost gets that.
const double fixed_cost_spread = std::log(9.0 / 4) / 2;
/// A GEMM beside a transfer slows by 19% on average and by 40% at worst in one study.
const double interference_spread = std::log(40.0 / 19);
/// The fit lets this share lie between 0.4 and 1.
const double reread_spread = std::log(1 / 0.4) / 2;

struct Uncertain {
  std::string key;
  double spread = 0;
};

std::vector<Uncertain> uncertain_figures(const Query& query) {
  // The rates are as sure as the prediction of `serial`, which rests on them alone.
  const double rate_spread = find_support(query, query.op->schedules.front()).spread;
  const std::string gemm = gemm_correction_key(query.dtype);
  std::vector<Uncertain> figures{{"device.flops", rate_spread},
                                 {"device.memory_efficiency", rate_spread},
                                 {"link.bandwidth", rate_spread},
                                 {"network.bandwidth", rate_spread},
                                 {"device.sm_bandwidth", rate_spread},
                                 {"overlap.reread_efficiency", reread_spread},
                                 {"overlap.kernel_interference", interference_spread},
                                 {"overlap.transfer_interference", interference_spread},
                                 {"overlap.transfer_power", interference_spread},
                                 {gemm + ".startup", fixed_cost_spread}};
  for (const char* key : {"overlap.barrier", "overlap.signal", "device.kernel_latency", "link.latency",
                          "network.latency", "host.launch", "host.fused_call", "host.handover"})
    figures.push_back({key, fixed_cost_spread});
  for (const char* mover : mover_names) {
    figures.push_back({fmt::format("transfer.{}.efficiency", mover), rate_spread});
    for (const char* cost : {"startup", "step", "network_step"})
      figures.push_back({fmt::format("transfer.{}.{}", mover, cost), fixed_cost_spread});
  }
  return figures;
}

/// The middle of one of `count` equally likely strata.
double factor_in(int stratum, int count, double spread) {
  constexpr double covered = 0.8;
  return std::exp(spread / covered * ((2 * stratum + 1.0) / count - 1));
}

}  // namespace

std::vector<double> fused_gemm_factors(const System& system, int count) {
  if (system.exact) return {1};
  // In published measurements, a fused kernel's GEMM takes from `least` to `most` times the library's time.
  constexpr double least = 0.97;
  constexpr double most = 1.22;
  std::vector<double> factors(count);
  for (int draw = 0; draw < count; ++draw)
    factors[draw] = std::sqrt(least * most) * factor_in(draw, count, std::log(most / least) / 2) /
                    std::max(system.overlap.fixed_tile_slowdown, 1.0);
  return factors;
}

std::vector<Query> draws_of(const Query& query, int count) {
  if (query.system->exact) return {query};
  std::vector<System> systems(count, *query.system);
  Random random(1);
  std::vector<int> strata(count);
  std::iota(strata.begin(), strata.end(), 0);
  // In a Latin hypercube, even a few draws cover each figure's whole range.
  for (const auto& [key, spread] : uncertain_figures(query)) {
    const Figure& figure = find_figure(key);
    random.shuffle(strata);
    for (int draw = 0; draw < count; ++draw) {
      const double factor = factor_in(strata[draw], count, spread);
      figure.set(systems[draw], std::clamp(figure.get(*query.system) * factor, figure.least, figure.most));
    }
  }
  std::vector<Query> queries(count, query);
  for (int draw = 0; draw < count; ++draw) queries[draw].system = std::make_shared<System>(std::move(systems[draw]));
  return queries;
}

}  // namespace fusesim::invent
