#include "fusesim/sim/study/goal_figures.hpp"

#include "fusesim/base/error.hpp"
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
  if (goal.is_a_gain()) return {served.kind, served.speedup};
  return {served.kind, goal.kind == Goal::Kind::time ? in_microseconds(served.load.per_token)
                                                     : served.load.tokens_a_second_a_device(serving.deployment())};
}

double figure_in(const Goal& goal, const Prediction& prediction, const ScheduleResult& result) {
  const Query& query = prediction.query;
  switch (goal.kind) {
    case Goal::Kind::speedup:
      return result.speedup;
    case Goal::Kind::hidden:
      return prediction.hidden_share(result);
    case Goal::Kind::exposed:
      return result.time > Seconds{} ? result.exposed / result.time : 0;
    case Goal::Kind::tokens:
      return query.op->job(query).throughput(result.time);
    case Goal::Kind::mfu:
      if (const Seconds peak = time_at_peak(query); peak > Seconds{}) return peak / result.time;
      fail("{} has no MFU; a model, a GEMM and a fused GEMM have one", query.op->name);
    case Goal::Kind::time:
      break;
  }
  return in_microseconds(result.time);
}

}  // namespace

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
    const double figure = figure_in(goal, prediction, result);
    return goal.kind == Goal::Kind::exposed && !goal.is_met_by(figure) ? figure : 0;
  };
  const ScheduleResult* best = &results.front();
  for (const ScheduleResult& result : results) {
    // A tie goes to the schedule that is listed first, as it does in a prediction.
    if (std::pair(shortfall(result), result.time * (1 + 1e-9)) < std::pair(shortfall(*best), best->time))
      best = &result;
  }
  return {best->kind, figure_in(goal, prediction, *best)};
}

std::vector<KeySaving> keys_towards(const Goal& goal, const Query& query, const ScheduleKind& kind, size_t most,
                                    engine::Worker& worker) {
  constexpr SimulationOptions quick{.repetition = Repetition::quick};
  const Simulation plain = simulate(query, kind, worker, quick);
  const auto cost = [&](const Query& changed) {
    if (goal.is_a_gain()) {
      const Prediction prediction = compare(changed, {&changed.op->schedules.front(), &kind}, worker);
      return std::exp(-figure_in(goal, prediction, prediction.schedules.back()));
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
