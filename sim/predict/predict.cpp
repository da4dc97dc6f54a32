#include "fusesim/sim/predict/predict.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "fusesim/base/error.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/parallel.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/watch.hpp"
#include "fusesim/models/ops/own_kinds.hpp"
#include "fusesim/sim/engine/simulation.hpp"
#include "fusesim/sim/predict/advice.hpp"
#include "fusesim/sim/predict/anchors.hpp"
#include "fusesim/sim/predict/kernel_anchors.hpp"
#include "fusesim/sim/predict/part_anchors.hpp"
#include "fusesim/sim/predict/timeline_facts.hpp"
#include "fusesim/traces/overlap.hpp"

namespace fusesim {
namespace {

constexpr int most_ranks_unfolded_in_a_trace = 64;
/// A timeline of this size is written and analysed in under a second.
constexpr int64_t most_slices_of_a_step = 60'000;

bool same_time(Seconds a, Seconds b) { return std::abs((a - b).count()) <= 1e-9 * a.count(); }

SimulationOptions options_for(const Query& query, SimulationOptions options) {
  options.eager = query.eager;
  options.fold &= query.folds;
  options.part_factors = part_factors_of(query);
  return options;
}

ScheduleResult result_of(const Query& query, const ScheduleKind& kind, const Simulation& simulation,
                         const Simulation& serial) {
  // In a stage's bubble the other stages compute and communicate, in about its own proportions.
  const double with_bubble = serial.bubble() > Seconds{} ? serial.time() / (serial.time() - serial.bubble()) : 1;
  const Support support = find_support(
      query, kind, {simulation.time(), serial.time(), serial.computation() * with_bubble, &simulation.knobs()});
  // If ranks have unequal work, the ranks that end last have only waited for the busiest.
  const bool is_unequal =
      (query.routing || query.straggler || query.op->job || query.op->traits(query).has_unequal_work) &&
      simulation.computation() > Seconds{};
  ScheduleResult result{
      .kind = &kind,
      .knobs = simulation.knobs(),
      .simulated_ranks = simulation.simulated_ranks(),
      .time = simulation.time(),
      .bubble = simulation.bubble(),
      .low = simulation.time() * std::exp(-support.spread),
      .high = simulation.time() * std::exp(support.spread),
      .speedup_spread = support.speedup_spread,
      .bound = simulation.bound(),
      .evidence = support.evidence,
      .sections = simulation.sections(),
      .timeline = simulation.timeline(is_unequal ? simulation.busiest_rank() : simulation.slowest_rank())};
  // A timeline is rounded to nanoseconds, and the time is not.
  result.exposed =
      std::min<Seconds>(std::chrono::nanoseconds(measure_overlap(result.timeline).exposed_ns()), result.time);
  if (query.op->exposure_of) result.time_split = split_time(query, simulation, result.timeline);
  return result;
}

/// The index of the fastest schedule from `first` on. A tie goes to the one listed first, which is the simpler.
size_t fastest_from(const std::vector<ScheduleResult>& results, size_t first) {
  size_t best = first;
  for (size_t index = first + 1; index < results.size(); ++index) {
    if (results[index].time < results[best].time && !same_time(results[index].time, results[best].time)) best = index;
  }
  return best;
}

/// Removes the costs one after another, and charges each with how much nearer its removal gets to perfect overlap.
Losses find_losses(const Prediction& prediction, size_t schedule, std::optional<Seconds> quick_time,
                   engine::Worker& worker) {
  const Query& query = prediction.query;
  const ScheduleResult& result = prediction.schedules[schedule];
  // The serial collective pays latencies too, so only the latencies beyond those are a loss.
  SimulationOptions options{.repetition = Repetition::quick, .without_launches = true};
  const Simulation serial = simulate(query, query.op->schedules.front(), worker, options);
  const Seconds perfect_without_launches =
      perfect_time(serial.computation(), serial.time() - serial.computation() - serial.bubble(), serial.bubble());

  std::optional<Simulation> last;
  // A model's quick simulations compare only with each other. What they miss goes to the remainder.
  if (!quick_time && query.op->job)
    quick_time = simulate(query, *result.kind, worker, {.repetition = Repetition::quick}).time();
  const Seconds missed = result.time - quick_time.value_or(result.time);
  Seconds excess = result.time - missed - prediction.perfect();
  const auto saved_by = [&](bool& option) {
    option = true;
    const Seconds before = excess;
    last = simulate(query, *result.kind, worker, options, last ? &*last : nullptr);
    excess = last->time() - perfect_without_launches;
    return before - excess;
  };
  Losses losses{schedule};
  losses.launches = saved_by(options.without_launches);
  losses.memory = saved_by(options.without_contention);
  losses.power = saved_by(options.without_power);
  losses.sms = saved_by(options.without_held_sms);
  losses.waves = saved_by(options.without_waves);
  losses.pipeline = excess + missed;
  return losses;
}

GainSplit split_gain(const Prediction& prediction, const ScheduleResult& result, engine::Worker& worker) {
  Query queued = prediction.query;
  queued.eager = false;
  // The user's timing of the whole kernel says nothing of its transfers alone, so they keep their ratio to `serial`.
  const ScheduleKind& serial = *prediction.schedules.front().kind;
  const auto modelled = [&](const ScheduleKind& kind, SimulationOptions options) {
    options.repetition = Repetition::quick;
    const Simulation alone(*queued.system, make_schedule(queued, kind), options_for(queued, options), worker);
    return alone.time() - alone.bubble();
  };
  const double stretch =
      anchor_of(queued, serial) != nullptr ? anchored_slowdown(queued, serial, modelled(serial, {})) : 1;
  const Seconds collective =
      std::max(modelled(*result.kind, {.without_kernels = true}) * stretch - prediction.host, Seconds{});
  const bool is_unequal = queued.op->traits(queued).has_unequal_work;
  constexpr SimulationOptions undisturbed{.without_contention = true, .without_power = true, .without_held_sms = true};
  const Seconds kernels =
      is_unequal ? simulate(queued, *result.kind, worker, undisturbed).computation() : prediction.gemm;
  if (kernels + collective <= Seconds{}) return {};
  const double by_even_work = (prediction.gemm + prediction.communication) / (kernels + prediction.communication);
  const double by_collective = (kernels + prediction.communication) / (kernels + collective);
  return {collective, by_collective, result.speedup / by_collective / by_even_work,
          is_unequal ? std::optional(by_even_work) : std::nullopt};
}

RoutingEffects find_routing_effects(const Query& query, const ScheduleKind& kind, engine::Worker& worker) {
  const Routing& routing = *query.routing;
  const RoutingRequest& request = routing.request();
  RoutingEffects effects{imbalance_of(routing, query.placement.ranks_per_node)};
  if (request.kind == RoutingRequest::Kind::balanced || effects.imbalance.busiest_rows == 0) return effects;
  const auto time_with = [&](RoutingRequest other) {
    return simulate(rerouted(query, std::move(other)), kind, worker).time();
  };
  effects.if_balanced = time_with(balanced_form(routing));
  if (request.shared_ranks > 0 || request.redundant > 0 || request.tp == request.ranks) return effects;
  RoutingRequest copied = request;
  effects.copies = copied.redundant = request.ranks / request.tp;
  effects.with_copies = time_with(std::move(copied));
  return effects;
}

/// Whether every schedule takes just as long without the setting at `index`.
bool changes_nothing(const Prediction& prediction, size_t index, const AnchorFactors& factors, engine::Worker& worker) {
  std::vector<std::string> others = prediction.query.settings;
  others.erase(others.begin() + static_cast<std::ptrdiff_t>(index));
  try {
    const Query without = anchored(with_settings(prediction.query, others), factors);
    require_feasible(without);
    // The node size has already had its effect, in the placement.
    if (without.placement.nodes() > 1 && without.system->link.ranks != prediction.query.system->link.ranks)
      return false;
    return std::ranges::all_of(prediction.schedules, [&](const ScheduleResult& result) {
      return same_time(result.time, simulate(without, *result.kind, worker).time());
    });
  } catch (const Error&) {
    // The query is not even valid without the setting.
    return false;
  }
}

/// Runs some of a prediction's work, and returns false if that was cut short.
using Attempt = bool (*)(const std::function<void()>& work);

bool run_whole(const std::function<void()>& work) {
  work();
  return true;
}

/// Adds the results of `kinds` to that of `serial`. Returns whether any was timed with padded shares.
bool add_schedules(Prediction& prediction, std::span<const ScheduleKind* const> kinds, const Simulation& serial,
                   engine::Worker& worker, Attempt attempt) {
  const Query& query = prediction.query;
  std::vector<std::optional<ScheduleResult>> results(kinds.size());
  std::vector<std::string> causes(kinds.size());
  std::atomic<bool> is_padded = false;
  const auto time_one = [&](size_t index) {
    try {
      const Simulation other = simulate(query, *kinds[index], worker);
      ScheduleResult& result = results[index].emplace(result_of(query, *kinds[index], other, serial));
      if (other.time() > Seconds{}) result.speedup = serial.time() / other.time();
      if (other.is_padded()) is_padded = true;
    } catch (const TooLarge& error) {
      causes[index] = error.what();
    } catch (const Declined& reason) {
      causes[index] = reason.what();
    }
  };
  attempt([&] { for_each_on_cores(kinds.size(), "schedules", time_one); });
  for (size_t index = 0; index < kinds.size(); ++index) {
    const std::string& cause = causes[index];
    if (std::optional<ScheduleResult>& result = results[index]) {
      prediction.schedules.push_back(std::move(*result));
    } else if (kinds[index] != query.schedule) {
      prediction.left_out.emplace_back(kinds[index], cause.empty() ? "Ctrl-C came before it was timed" : cause);
    } else {
      cause.empty() ? throw Interrupted() : fail("{}: {}", kinds[index]->name, cause);
    }
  }
  return is_padded;
}

/// Adds the losses, the split of each gain and the routing's effects.
void add_explanations(Prediction& prediction, std::optional<Seconds> quick_time, engine::Worker& worker) {
  const Query& query = prediction.query;
  std::vector<ScheduleResult>& results = prediction.schedules;
  std::vector<std::function<void()>> jobs;
  if (results.size() > 1) {
    const size_t overlapped = query.schedule != nullptr ? prediction.chosen : fastest_from(results, 1);
    jobs.emplace_back([&, overlapped] { prediction.losses = find_losses(prediction, overlapped, quick_time, worker); });
  }
  if (query.routing)
    jobs.emplace_back(
        [&] { prediction.routing = find_routing_effects(query, *results[prediction.chosen].kind, worker); });
  for (ScheduleResult& result : std::span(results).subspan(1))
    jobs.emplace_back([&] { result.split = split_gain(prediction, result, worker); });
  for_each_on_cores(jobs.size(), "explanations", [&](size_t index) { jobs[index](); });
}

}  // namespace

engine::Lowered lower(const Query& query, const ScheduleKind& kind, SimulationOptions options) {
  return engine::lower(*query.system, make_schedule(query, kind), options_for(query, options));
}

Simulation simulate(const Query& query, const ScheduleKind& kind, engine::Worker& worker, SimulationOptions options,
                    const Simulation* similar) {
  Simulation simulation(*query.system, make_schedule(query, kind), options_for(query, options), worker, similar);
  if (const double slowdown = anchored_slowdown(query, kind, simulation.time()); slowdown != 1)
    simulation.stretch(slowdown);
  // With a routing log, the typical step's simulation is stretched to the mean time of all steps.
  Seconds mean{};
  for (const auto& [step, weight] : in_logged_steps(query))
    mean += weight * simulate(step, kind, worker, options).time();
  if (mean > Seconds{} && simulation.time() > Seconds{}) simulation.stretch(mean / simulation.time());
  return simulation;
}

Seconds predict_time(const Query& query, const ScheduleKind& kind, engine::Worker& worker) {
  return simulate(prepared(query, worker), kind, worker).time();
}

std::pair<Seconds, Seconds> predict_serial(const Query& query, engine::Worker& worker) {
  const Simulation serial = simulate(prepared(query, worker), query.op->schedules.front(), worker);
  return {serial.time(), serial.computation()};
}

namespace {

Prediction compare_by(Attempt attempt, const Query& query, const std::vector<const ScheduleKind*>& kinds,
                      engine::Worker& worker) {
  Prediction prediction{query};
  auto& results = prediction.schedules;
  const Simulation serial = simulate(query, *kinds.front(), worker);
  results.push_back(result_of(query, *kinds.front(), serial, serial));
  const bool is_padded =
      add_schedules(prediction, std::span(kinds).subspan(1), serial, worker, attempt) || serial.is_padded();
  prediction.chosen = query.schedule != nullptr ? results.size() - 1 : fastest_from(results, 0);
  const Parts parts = query.op->parts(query);
  if (parts.gemm || parts.is_composite()) prediction.gemm = serial.computation();
  prediction.bubble = serial.bubble();
  if (query.placement.ranks > 1 || serial.bubble() > Seconds{}) {
    std::optional<Simulation> queued;
    if (query.eager) {
      Query ahead = query;
      ahead.eager = false;
      queued = simulate(ahead, *kinds.front(), worker);
    }
    const Simulation& timed = queued ? *queued : serial;
    if (query.op->exposure_of && query.op->traits(query).is_served)
      prediction.host = split_time(query, timed, timed.timeline(timed.busiest_rank())).back().second;
    prediction.communication = std::max(timed.time() - timed.bubble() - prediction.gemm - prediction.host, Seconds{});
  }
  if (is_padded) {
    prediction.warnings.emplace_back(
        "the ranks do not divide the sizes, so each is timed with the largest share; --no-fold times the true ones");
  }
  return prediction;
}

Prediction predict_by(Attempt attempt, const Query& query, engine::Worker& worker) {
  // The parts count roughly their simulations.
  constexpr size_t simulations_of_losses = 5;
  const std::vector<const ScheduleKind*> kinds = schedules_to_compare(query);
  const size_t choosing = query.op->choices ? 3 * kinds.size() : 0;
  WorkCount count(choosing + 2 * kinds.size() + simulations_of_losses);
  count.begin_part(choosing);
  const AnchorFactors factors = find_anchor_factors(query, worker);
  Query settled = anchored(query, factors);
  MadeChoices made = make_choices(settled, worker);
  count.begin_part(kinds.size());
  Prediction prediction = compare_by(attempt, settled, kinds, worker);
  prediction.choices =
      scaled_to(std::move(made.gains), prediction.schedules.front().time - prediction.schedules.back().time);
  count.begin_part(kinds.size() + simulations_of_losses);
  if (query.placement.ranks > 1 &&
      (was_cut_short() || !attempt([&] { add_explanations(prediction, made.time, worker); })))
    prediction.warnings.emplace_back("Ctrl-C came before the gains were explained");

  prediction.advice = advice_for(prediction);
  prediction.warnings = warnings_of(query, prediction, worker);
  return prediction;
}

}  // namespace

Prediction compare(const Query& query, const std::vector<const ScheduleKind*>& kinds, engine::Worker& worker) {
  return compare_by(run_whole, query, kinds, worker);
}

Prediction predict(const Query& query, engine::Worker& worker) { return predict_by(run_whole, query, worker); }

Prediction predict_until_cut_short(const Query& query, engine::Worker& worker) {
  return predict_by(finishes, query, worker);
}

std::vector<std::string> warnings_of(const Query& asked, const Prediction& prediction, engine::Worker& worker) {
  const AnchorFactors factors = find_anchor_factors(asked, worker);
  std::vector<std::string> warnings = prediction.warnings;
  std::ranges::move(warnings_for(prediction, factors), std::back_inserter(warnings));
  for (const auto& [kind, cause] : prediction.left_out)
    warnings.push_back(fmt::format("{} is left out: {}", kind->name, cause));
  for (size_t index = 0; index < asked.settings.size() && !was_cut_short(); ++index) {
    const bool decides_what_fits =
        canonical_name(asked.settings[index]).starts_with(canonical_name("device.memory_size"));
    if ((decides_what_fits && asked.op->job) || !changes_nothing(prediction, index, factors, worker)) continue;
    const bool needs_nodes = lower_case(asked.settings[index]).starts_with("network.") && asked.placement.nodes() == 1;
    warnings.push_back(fmt::format("--set {} has no effect on this result{}", printable(asked.settings[index]),
                                   needs_nodes ? ": all ranks are in one node" : ""));
  }
  return warnings;
}

Timeline predicted_timeline(const Query& query, const ScheduleKind& kind, engine::Worker& worker) {
  // A model's timeline is made from the very simulation that its prediction was.
  const Simulation simulation =
      simulate(query, kind, worker, {.fold = query.op->job || query.placement.ranks > most_ranks_unfolded_in_a_trace});
  Timeline timeline = simulation.step_timeline(most_slices_of_a_step);
  const int ranks = query.placement.ranks;
  timeline.title =
      fmt::format("{} {} on {}, {} rank{}{}{}", query.op->name, kind.name, query.system->name, ranks,
                  ranks == 1 ? "" : "s", devices_of(query) > ranks ? " in each stage" : "", timeline.title);
  record_machine(query, timeline);
  if (query.op->job) record_throughput(query, simulation.time(), timeline);
  return timeline;
}

Timeline predicted_timeline(const Prediction& prediction, engine::Worker& worker) {
  return predicted_timeline(prediction.query, *prediction.schedules[prediction.chosen].kind, worker);
}

}  // namespace fusesim
