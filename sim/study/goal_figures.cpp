#include "fusesim/sim/study/goal_figures.hpp"

#include "fusesim/sim/predict/predict.hpp"
#include "fusesim/sim/serve/serve.hpp"
#include "fusesim/traces/overlap.hpp"

namespace fusesim {
namespace {

constexpr const char* needs_overlap = "it needs an overlapped schedule, on several ranks";

GoalFigure figure_of_deployment(const Goal& goal, const Query& query, engine::Worker& worker) {
  const Serving serving = serve(query, worker);
  if (goal.is_a_gain() && serving.schedules.size() == 1) fail("{}", needs_overlap);
  const Served& served = goal.is_a_gain() ? serving.schedules.back() : serving.schedules[serving.chosen];
  const auto within = [](double value, double spread) {
    return Reading{value, value * std::exp(-spread), value * std::exp(spread)};
  };
  if (goal.is_a_gain()) return {served.kind, within(served.speedup, served.support.speedup_spread)};
  const Reading time = within(in_microseconds(served.load.per_token), served.support.spread);
  if (goal.kind == Goal::Kind::time) return {served.kind, time};
  return {served.kind, rate_reading(served.load.tokens_a_second_a_device(serving.deployment()), time)};
}

double cost_of_deployment(const Goal& goal, const Query& query, engine::Worker& worker) {
  if (goal.is_a_gain()) return 1 / figure_of_deployment(goal, query, worker).figure.value;
  const SteadyLoad load = load_of(query, worker);
  return goal.kind == Goal::Kind::time ? load.per_token.count() : 1 / load.requests_a_second;
}

Reading figure_in(const Goal& goal, const Prediction& prediction, const ScheduleResult& result) {
  const Query& query = prediction.query;
  const Reading time{in_microseconds(result.time), in_microseconds(result.low), in_microseconds(result.high)};
  const Reading speedup{result.speedup, result.least_speedup(), result.most_speedup()};
  const auto hidden_at = [&](double some_speedup) {
    return prediction.hidden_share({.time = result.time * (result.speedup / some_speedup)});
  };
  switch (goal.kind) {
    case Goal::Kind::speedup:
      return speedup;
    case Goal::Kind::hidden:
      return {prediction.hidden_share(result), hidden_at(speedup.low), hidden_at(speedup.high)};
    case Goal::Kind::exposed:
      return exposed_reading(result.time > Seconds{} ? result.exposed / result.time : 0, time, speedup);
    case Goal::Kind::tokens:
      return rate_reading(query.op->job(query).throughput(result.time), time);
    case Goal::Kind::mfu:
      if (const Seconds peak = time_at_peak(query); peak > Seconds{}) return rate_reading(peak / result.time, time);
      fail("{} has no MFU; a model, a GEMM and a fused GEMM have one", query.op->name);
    case Goal::Kind::time:
      break;
  }
  return time;
}

}  // namespace

bool is_for_want_of_memory(const Error& error) { return std::string_view(error.what()).starts_with("it does not fit"); }

void require_figure(const Op& op, const Goal& goal) {
  using enum Goal::Kind;
  if (op.step_of && goal.kind != speedup && goal.kind != time && goal.kind != tokens)
    fail("a deployment has a time a token, tokens and a speed-up; for the others take model with --engine");
  if (goal.kind == tokens && !op.job && !op.step_of)
    fail("only model and serve count tokens; for {} give a time, as in time=2ms", op.name);
}

GoalFigure figure_of(const Goal& goal, const Query& query, const ScheduleScope& scope, engine::Worker& worker) {
  if (query.op->step_of) return figure_of_deployment(goal, query, worker);
  if (const auto shortage = memory_shortage(query)) fail("it does not fit: {}", *shortage);
  const std::vector<const ScheduleKind*> kinds = scope.kinds_for(query);
  if (goal.is_a_gain() && (kinds.size() == 1 || devices_of(query) == 1)) fail("{}", needs_overlap);
  const Prediction prediction = compare(prepared(query, worker), kinds, worker);
  const bool skips_serial = goal.is_a_gain() || !scope.includes(kinds.front()) ||
                            (query.schedule != nullptr && query.schedule != kinds.front());
  const auto results = std::span(prediction.schedules).subspan(skips_serial && kinds.size() > 1 ? 1 : 0);
  if (results.empty()) fail("{}", prediction.left_out.front().second);
  // On a faster link the fastest schedule may expose more, so a slower one that meets the goal counts too.
  const auto shortfall = [&](const ScheduleResult& result) {
    const double figure = figure_in(goal, prediction, result).value;
    return goal.kind == Goal::Kind::exposed && !goal.is_met_by(figure) ? figure : 0;
  };
  const ScheduleResult* best = &results.front();
  for (const ScheduleResult& result : results) {
    // A tie goes to the schedule that is listed first, as it does in a prediction.
    if (std::pair(shortfall(result), result.time * (1 + 1e-9)) < std::pair(shortfall(*best), best->time))
      best = &result;
  }
  Reading figure = figure_in(goal, prediction, *best);
  for (const ScheduleResult& result : goal.kind == Goal::Kind::exposed ? results : results.first(0)) {
    const Reading other = figure_in(goal, prediction, result);
    figure = {figure.value, std::min(figure.low, other.low), std::min(figure.high, other.high)};
  }
  return {best->kind, figure};
}

std::vector<KeySaving> keys_towards(const Goal& goal, const Query& query, const ScheduleKind& kind, size_t most,
                                    engine::Worker& worker) {
  if (query.op->step_of)
    return keys_that_save(
        query, [&](const Query& changed) { return cost_of_deployment(goal, changed, worker); }, most);
  constexpr SimulationOptions quick{.repetition = Repetition::quick};
  const Simulation plain = simulate(query, kind, worker, quick);
  const auto cost = [&](const Query& changed) {
    if (goal.is_a_gain()) {
      const Prediction prediction = compare(changed, {&changed.op->schedules.front(), &kind}, worker);
      return std::exp(-figure_in(goal, prediction, prediction.schedules.back()).value);
    }
    const Simulation run = simulate(changed, kind, worker, quick, &plain);
    // Faster kernels raise the exposed share, so what binds is judged by the exposed time.
    if (goal.kind == Goal::Kind::exposed) return real(measure_overlap(run.timeline(run.busiest_rank())).exposed_ns());
    return run.time().count() * (goal.kind == Goal::Kind::mfu ? changed.system->device.flops : 1);
  };
  return keys_that_save(query, cost, most);
}

Seconds time_at_peak(const Query& query) {
  if (query.op->step_of) return {};
  const double peak = query.system->device.peak(query.dtype);
  if (query.op->job) {
    const Job job = query.op->job(query);
    return Seconds(job.flops() / job.devices / peak);
  }
  const std::optional<GemmShape> gemm = query.op->parts(query).gemm;
  return Seconds(gemm ? gemm->flops() / peak : 0);
}

}  // namespace fusesim
