#include "fusesim/calibration/fit/anchor_fit.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Core>

#include "fusesim/sim/predict/predict.hpp"

namespace fusesim {
namespace {

struct Timing {
  Seconds modelled{};
  Seconds measured{};
};

/// Fits a line through the timings. One row cannot tell a fixed cost from a slower rate, so its error is split by how
/// much kernels usually differ in each: a short row mostly moves the fixed cost, and a long one the rate.
KernelAnchor line_through(const std::vector<Timing>& timings) {
  constexpr Seconds usual_fixed{50e-6};
  constexpr double usual_factor = 0.2;
  constexpr double repeatability = 0.01;
  constexpr int rounds = 10;
  // The unknowns are the fixed time and (factor - 1), each divided by its usual size.
  Eigen::Vector2d line = Eigen::Vector2d::Zero();
  for (int round = 0; round < rounds; ++round) {
    Eigen::Matrix2d curvature = Eigen::Matrix2d::Identity() * repeatability * repeatability;
    Eigen::Vector2d pull = Eigen::Vector2d::Zero();
    for (const auto& [modelled, measured] : timings) {
      const Eigen::Vector2d slopes(usual_fixed / measured, usual_factor * modelled / measured);
      const double miss = 1 - modelled / measured;
      const double weight = robust_weight(miss - slopes.dot(line));
      curvature += weight * slopes * slopes.transpose();
      pull += weight * miss * slopes;
    }
    line = curvature.ldlt().solve(pull);
  }
  return {.fixed = usual_fixed * line[0],
          .factor = std::clamp(1 + usual_factor * line[1], 1e-3, 1e3),
          .rows = static_cast<int>(timings.size()),
          .shortest = std::ranges::min(timings, {}, &Timing::modelled).modelled};
}

}  // namespace

void fit_kernel_anchors(System& system, const std::vector<Observation>& rows, engine::Worker& worker) {
  std::map<std::pair<std::string, std::string>, std::vector<Timing>> kernels;
  for (const Observation& row : rows) {
    const Query& query = row.query;
    const auto add = [&](const ScheduleKind& kind, Seconds measured) {
      kernels[{query.op->name, kind.name}].push_back({predict_time(query, kind, worker), measured});
    };
    add(*query.schedule, row.time);
    if (row.serial) add(query.op->schedules.front(), *row.serial);
  }
  for (const auto& [kernel, timings] : kernels) {
    KernelAnchor anchor = line_through(timings);
    std::tie(anchor.op, anchor.schedule) = kernel;
    std::erase_if(system.kernel_anchors,
                  [&](const KernelAnchor& old) { return old.op == anchor.op && old.schedule == anchor.schedule; });
    system.kernel_anchors.push_back(std::move(anchor));
  }
}

}  // namespace fusesim
