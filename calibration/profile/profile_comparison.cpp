#include "fusesim/calibration/profile/profile_comparison.hpp"

#include <algorithm>
#include <cmath>

#include "fusesim/base/error.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/calibration/profile/predicted_parts.hpp"
#include "fusesim/models/system/devices.hpp"

namespace fusesim {
namespace {

/// A step may attend once more than its layers do, for a head that drafts tokens.
constexpr double tolerance_of_layers = 0.05;
/// A part below this share of the kernels' time is not worth a warning.
constexpr double notable_share = 0.02;

/// The load that the query asks for. Training has no annotations to compare it with.
StepLoad load_of(const Query& query) {
  const std::string kind = query.op->traits(query).variant.value_or("");
  if (kind.starts_with("decode")) return {.decodes = true, .size = query.sizes.at("batch")};
  if (kind.starts_with("prefill")) return {.prefills = true, .size = query.sizes.at("batch") * query.sizes.at("seq")};
  return {kind.starts_with("mixed"), kind.starts_with("mixed")};
}

std::map<StepPart, StepPart> parts_to_merge(const PartTimes& predicted, const PartTimes& profiled) {
  using enum StepPart;
  std::map<StepPart, StepPart> into;
  const auto is_missing = [&](StepPart part) { return predicted[part].calls > 0 && profiled[part].calls == 0; };
  // Plain PyTorch makes these of generic kernels.
  for (const StepPart part : {routing, norm}) {
    if (is_missing(part)) into[part] = other;
  }
  // A collective library does not know which way the tokens go.
  for (const StepPart part : {moe_dispatch, moe_combine}) {
    if (is_missing(part) && profiled[all_to_all].calls > 0) into[part] = all_to_all;
  }
  return into;
}

void check_machine(const Query& query, const Timeline& timeline, ProfileComparison& result) {
  const System& system = *query.system;
  const auto known = system_of_device(timeline.device, timeline.device_bytes);
  if (known && known->system != system.name && known->system != system.calibrated_from) {
    // A user's own file may describe the same device under any name.
    constexpr double tolerance = 0.15;
    const Device device = Catalog().load(known->system)->device;
    const Device& asked = query.plain_system->device;
    if (std::abs(asked.flops / device.flops - 1) > tolerance ||
        std::abs(asked.memory_bandwidth / device.memory_bandwidth - 1) > tolerance) {
      result.conflicts.push_back(fmt::format("the profile's device is {}, and the query's that of {}; give --system {}",
                                             printable(timeline.device), system.name, known->system));
    }
  }
  const int devices = query.op->job(query).devices;
  const int ranks = std::max<int>(timeline.world_size, std::ssize(timeline.ranks));
  if (ranks != devices && (timeline.world_size > 0 || ranks > devices)) {
    result.conflicts.push_back(
        fmt::format("the profile's job has {} rank{}, and the query {}; give its --tp, --dp and --pp", ranks,
                    ranks == 1 ? "" : "s", devices));
  }
}

void check_layers(ProfileComparison& result) {
  using enum StepPart;
  const PartTimes& profiled = result.profiled.times;
  const double asked = result.predicted[attention].calls;
  const double found = profiled[attention].calls;
  if (found == 0) {
    result.conflicts.emplace_back("no kernel of the profile's step is known as attention; name it in --kernels");
  } else if (!calls_agree(asked, found, tolerance_of_layers)) {
    const bool may_be_several = asked > 0 && calls_agree(asked * std::round(found / asked), found, tolerance_of_layers);
    result.conflicts.push_back(fmt::format(
        "the profile's step attends {} times, and the query's {}; {}check --config, --phase, --pp and --micro-batches",
        found, asked, may_be_several ? "if it is several steps, mark them with the profiler's step(), or else " : ""));
  }
  if (result.predicted[experts].calls > 0 && profiled[experts].calls == 0)
    result.conflicts.emplace_back(
        "the query has experts, and no kernel of the profile is known as theirs; name it in --kernels");
  if (result.predicted[experts].calls == 0 && profiled[experts].calls > 0)
    result.conflicts.emplace_back("the profile has experts, and the query's model has none; check --config");
}

Seconds sum_of_parts(const PartTimes& times, bool (*belongs)(StepPart), Seconds PartTime::*field) {
  Seconds sum{};
  for (const StepPart part : all_step_parts) sum += belongs(part) ? times[part].*field : Seconds{};
  return sum;
}

/// Only the library's own kernels are told from the others, since a name such as aiter stands for several.
void check_algorithm(const Query& query, ProfileComparison& result) {
  const std::string& found = result.profiled.all_reduce_algorithm;
  const std::string asked = name_of(query.algorithm);
  if (found.empty() || result.predicted[StepPart::all_reduce].calls == 0 || found == asked) return;
  if (found != "library" && query.algorithm == Algorithm::aiter) return;
  if (found == "library" && query.algorithm != Algorithm::aiter && asked != "multimem" && !asked.ends_with("-shot"))
    return;
  result.warnings.push_back(
      fmt::format("the profile's all-reduce is {0}, and the query's {1}; give --algorithm {0}", found, asked));
}

void check_communication(ProfileComparison& result) {
  const PartTimes& predicted = result.predicted;
  const PartTimes& profiled = result.profiled.times;
  const Seconds notable = notable_share * sum_of_parts(profiled, is_computation, &PartTime::time);
  for (const StepPart part : all_step_parts) {
    if (!is_communication(part) || std::max(predicted[part].whole(), profiled[part].whole()) < notable) continue;
    if (part == StepPart::other_communication || (predicted[part].calls > 0) == (profiled[part].calls > 0)) continue;
    result.warnings.push_back(fmt::format("only the {} has {}; check the layout, --sequence-parallel and --dispatch",
                                          profiled[part].calls > 0 ? "profile" : "query", name_of(part)));
  }
  if (profiled[StepPart::all_reduce].calls > 0 &&
      2 * profiled[StepPart::norm].calls < predicted[StepPart::norm].calls) {
    result.warnings.push_back(
        fmt::format("the profile has only {} of {} norms; if its all-reduces hold the rest, give --schedule overlapped",
                    profiled[StepPart::norm].calls, predicted[StepPart::norm].calls));
  }
  const Seconds hidden = sum_of_parts(profiled, is_communication, &PartTime::hidden);
  constexpr double notable_overlap = 0.25;
  if (hidden > std::max(notable, notable_overlap * sum_of_parts(profiled, is_communication, &PartTime::time)) &&
      sum_of_parts(predicted, is_communication, &PartTime::hidden) < notable_overlap * hidden) {
    result.warnings.push_back(
        fmt::format("the profile hides {} of communication, and {} hardly any; give the --engine, or --schedule "
                    "overlapped with the --fusions that ran",
                    format_time(hidden), result.schedule->name));
  }
}

void check_step(const Query& query, ProfileComparison& result) {
  const auto& [step, steps, alike, spread] = result.chosen;
  if (const StepLoad asked = load_of(query); step.load && !step.load->agrees_with(asked)) {
    result.conflicts.push_back(
        fmt::format("the profile's step {}, and the query's {}; check --phase, --batch and --seq", step.load->text(),
                    asked.text()));
  }
  constexpr double widest_usual_spread = 1.25;
  if (spread > widest_usual_spread) {
    result.warnings.push_back(
        fmt::format("the longest of the profile's {} steps computes {:.1f} times as long as the shortest; --step takes "
                    "another than the median",
                    alike, spread));
  }
}

}  // namespace

bool calls_agree(double predicted, double profiled, double tolerance) {
  return std::abs(predicted - profiled) <= tolerance * std::max(predicted, profiled);
}

PartTimes ProfileComparison::merged(PartTimes times) const {
  for (const auto& [part, into] : counted_in) {
    const PartTime moved = std::exchange(times[part], {});
    times[into] = {times[into].time + moved.time, times[into].hidden + moved.hidden, times[into].calls + moved.calls};
  }
  return times;
}

StepPart ProfileComparison::largest_difference() const {
  return std::ranges::max(all_step_parts, {},
                          [&](StepPart part) { return abs(profiled.times[part].time - predicted[part].time); });
}

std::string ProfileComparison::summary() const {
  if (!conflicts.empty()) return "The query is not what was profiled; the warnings say why.";
  const auto difference = [&](StepPart part) { return profiled.times[part].time - predicted[part].time; };
  const auto more_or_less = [](Seconds time) {
    return format_time(abs(time)) + (time < Seconds{} ? " less" : " more");
  };
  const auto is_kernel = [](StepPart part) { return is_computation(part) || is_communication(part); };
  const StepPart largest = largest_difference();
  std::string text = fmt::format("The profile takes {} than predicted. The largest difference is in {}, with {}.",
                                 more_or_less(total_of(profiled.times) - total_of(predicted)), name_of(largest),
                                 more_or_less(difference(largest)));
  if (is_kernel(largest)) return text;
  if (largest == StepPart::idle && difference(largest) > Seconds{})
    text += " That is the host's time, which a profiler inflates.";
  const StepPart kernels = std::ranges::max(
      all_step_parts, {}, [&](StepPart part) { return is_kernel(part) ? abs(difference(part)) : Seconds{}; });
  return text +
         fmt::format(" Among the kernels it is in {}, with {}.", name_of(kernels), more_or_less(difference(kernels)));
}

ProfileComparison compare_with_profile(const Query& query, const Profile& profile, std::optional<int64_t> step,
                                       engine::Worker& worker) {
  ProfileComparison result{.schedule = query.schedule != nullptr ? query.schedule : &query.op->schedules.front(),
                           .rank = profile.trace.timeline.ranks[profile.rank].rank,
                           .chosen = choose_step(profile, load_of(query), step)};
  result.profiled = profiled_parts(profile, result.chosen.step.time);
  const PartTimes predicted = predicted_parts(query, *result.schedule, worker);
  result.counted_in = parts_to_merge(predicted, result.profiled.times);
  result.predicted = result.merged(predicted);

  check_machine(query, profile.trace.timeline, result);
  check_step(query, result);
  check_layers(result);
  check_algorithm(query, result);
  check_communication(result);
  return result;
}

}  // namespace fusesim
