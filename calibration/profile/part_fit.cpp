#include "fusesim/calibration/profile/part_fit.hpp"

#include <algorithm>
#include <cmath>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/profile/predicted_parts.hpp"
#include "fusesim/sim/predict/part_anchors.hpp"

namespace fusesim {
namespace {

constexpr double largest_factor = 100;
/// The search ends when every part is this near, and a part that stays `out_of_reach` is given up.
constexpr double near_enough = 1e-4;
constexpr double out_of_reach = 0.02;

/// A collective below this share of all, such as the logits' gather, says nothing of its kind at larger sizes.
constexpr double least_share_of_a_collective = 0.05;
constexpr double tolerance_of_collectives = 0.25;

/// Why the profile's time for a collective is no transfer time of the query's; "" if it is.
std::string obstacle_to(StepPart part, const ProfileComparison& comparison) {
  using enum StepPart;
  const double predicted = comparison.predicted[part].calls;
  const double profiled = comparison.profiled.times[part].calls;
  if (part == send_recv || part == other_communication) return "its transfers cannot be told from waiting";
  if (!calls_agree(predicted, profiled, tolerance_of_collectives))
    return fmt::format("the profile has {} calls, and the query {}", profiled, predicted);
  const bool sizes_vary = part == all_to_all || part == moe_dispatch || part == moe_combine;
  if (sizes_vary && comparison.profiled.is_estimated[part])
    return "its sizes vary, so only the profiles of all ranks tell its transfers from waiting";
  return "";
}

class PartFitter {
 public:
  PartFitter(const Query& query, const ProfileComparison& comparison, engine::Worker& worker)
      : query_(query), comparison_(comparison), profiled_(comparison.profiled.times), worker_(worker) {
    fit_.system = *query.system;
    std::erase_if(fit_.system.kernel_anchors, [&](const KernelAnchor& anchor) {
      return is_of_a_part(anchor) && anchor.schedule.starts_with(anchor_phase_of(query) + " ");
    });
    modelled_ = times_now();
  }

  PartFit run() && {
    choose_parts();
    while (const std::optional<StepPart> part = search()) {
      fit_.factors.erase(*part);
      skip(*part, is_communication(*part) && profiled_[*part].whole() < modelled_[*part].whole()
                      ? "it is faster in the profile than the system's wires allow; check --system and --algorithm"
                      : fmt::format("no factor of up to {} gives the profile's time", largest_factor));
    }
    // Six digits keep the file readable.
    for (auto& [part, factor] : fit_.factors) factor = std::stod(fmt::format("{:.6g}", factor));
    fit_.factors = with_followers();
    fit_.system = anchored_system();
    return std::move(fit_);
  }

 private:
  void skip(StepPart part, const std::string& cause) {
    fit_.warnings.push_back(fmt::format("{} gets no factor of its own: {}", name_of(part), cause));
  }

  void choose_parts() {
    Seconds communication{};
    for (const StepPart part : all_step_parts)
      communication += is_communication(part) ? profiled_[part].whole() : Seconds{};
    for (const StepPart part : all_step_parts) {
      const Seconds time = profiled_[part].whole();
      if (time <= Seconds{} || modelled_[part].whole() <= Seconds{}) continue;
      if (is_computation(part)) fit_.factors[part] = 1;
      if (!is_communication(part) || time < least_share_of_a_collective * communication) continue;
      if (const std::string obstacle = obstacle_to(part, comparison_); obstacle.empty()) {
        fit_.factors[part] = 1;
      } else {
        skip(part, obstacle);
      }
    }
  }

  /// The factors with those that follow from them: of merged parts, and the collectives' mean for all other transfers.
  std::map<StepPart, double> with_followers() const {
    std::map<StepPart, double> factors = fit_.factors;
    Seconds plain{};
    Seconds scaled{};
    for (const auto& [part, factor] : fit_.factors) {
      if (!is_communication(part)) continue;
      plain += modelled_[part].whole();
      scaled += factor * modelled_[part].whole();
    }
    if (plain > Seconds{})
      factors.emplace(StepPart::other_communication, std::stod(fmt::format("{:.6g}", scaled / plain)));
    for (const auto& [part, into] : comparison_.counted_in) {
      if (factors.contains(into)) factors[part] = factors.at(into);
    }
    return factors;
  }

  System anchored_system() const {
    System system = fit_.system;
    for (const auto& [part, factor] : with_followers()) {
      KernelAnchor& anchor = system.kernel_anchors.emplace_back(part_anchor(query_, part));
      anchor.factor = factor;
      anchor.rows = 1;
    }
    return system;
  }

  PartTimes times_now() const {
    Query trial = query_;
    trial.system = std::make_shared<const System>(anchored_system());
    return comparison_.merged(predicted_parts(trial, *comparison_.schedule, worker_));
  }

  /// Parts contend, and latencies between ranks stay, so the factors are found by iteration. Returns the part that
  /// stays furthest out of reach, if any does.
  std::optional<StepPart> search() {
    constexpr int most_rounds = 20;
    std::optional<StepPart> worst;
    for (int round = 0; round < most_rounds; ++round) {
      const PartTimes times = times_now();
      double largest_miss = 0;
      for (auto& [part, factor] : fit_.factors) {
        const double ratio = profiled_[part].whole() / times[part].whole();
        factor = std::clamp(factor * ratio, 1 / largest_factor, largest_factor);
        if (const double miss = std::abs(std::log(ratio)); miss > largest_miss) {
          largest_miss = miss;
          worst = part;
        }
      }
      if (largest_miss < out_of_reach) worst.reset();
      if (largest_miss < near_enough) break;
    }
    return worst;
  }

  const Query& query_;
  const ProfileComparison& comparison_;
  const PartTimes& profiled_;
  engine::Worker& worker_;
  PartTimes modelled_;  ///< The parts without any anchor.
  PartFit fit_;
};

/// The hardware is the same, so what was measured on it still holds.
void rename_system(System& system, const std::string& name) {
  if (system.name == name) return;
  for (Coverage& coverage : system.coverage) {
    if (coverage.system == system.name) coverage.system = name;
  }
  system.description = system.name + ", with the kernels of a profile";
  if (system.calibrated_from.empty()) system.calibrated_from = system.name;
  system.name = name;
}

}  // namespace

PartFit fit_parts(const Query& query, const ProfileComparison& comparison, const std::string& name,
                  engine::Worker& worker) {
  if (!comparison.conflicts.empty())
    fail("the query is not what was profiled, so nothing is written: {}", join(comparison.conflicts, ". Also, "));
  PartFit fit = PartFitter(query, comparison, worker).run();
  rename_system(fit.system, name);
  fit.system.exact = false;
  return fit;
}

}  // namespace fusesim
